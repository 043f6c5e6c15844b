/* All the pictures of a set through its tower, a layer at a time, as run/model/chunks.h takes a text. Their
 * states lie one after another. */
#ifndef IMATRIX_PICTURES_TOWER_PASS_H
#define IMATRIX_PICTURES_TOWER_PASS_H

#include "imatrix/pictures/pictures.h"

size_t pictures_patches(const picture_set *set);
size_t pictures_most_patches(const picture_set *set); /* Of one picture: the positions that a work needs. */
/* What the pixels of one picture take on their way into the tower. */
uint64_t pictures_tile_bytes(const picture_set *set);
/* The memory for pictures_encode(), without the rows. */
uint64_t pictures_encode_bytes(const picture_set *set);

bool pictures_embed(run_work *work, const picture_set *set, run_array states, gguf_error *err);
/* Progress advances by one for each picture. */
bool pictures_layer(run_work *work, const picture_set *set, int layer, const run_weights *weights,
                    run_array states, gguf_error *err);

#endif
