/* Prompts with pictures: a projector, the rows that it has made, and their place among a text's tokens.
 *
 * Place each picture, tokenize, and encode the pictures before the tokens are run. Tokens need only a
 * picture's size, so a prompt can be shown or refused before the long work. */
#ifndef RUN_VISION_VISION_H
#define RUN_VISION_VISION_H

#include "run/image/tiles.h"
#include "run/model/forward.h"
#include "run/text/chat/template.h"
#include "run/vision/markers.h"

typedef struct {
    run_model *tower;
    const run_markers *markers;
    gguf_image_processor processor; /* The projector's. It may be limited before the first picture. */
    run_images images;              /* For the text model's `images`. */
} run_vision;

/* Fails if the projector does not fit the text model. The projector's source must outlive it. Close it even
 * after a failure. */
bool run_vision_open(run_vision *vision, gguf_source *projector, const gguf_source *text_model,
                     const gguf_env *env, gguf_error *err);
void run_vision_close(run_vision *vision); /* Safe on { 0 }. */

typedef struct {
    image_tiles tiles; /* With no values. */
    size_t first_tile; /* Among the vision's images. */
} run_picture;

/* Gives a picture its tokens, and room for its rows. */
bool run_vision_place(run_vision *vision, const rgb_image *image, run_picture *out, gguf_error *err);
/* Fills those rows. Progress advances by one for each. */
bool run_vision_encode(const run_vision *vision, const run_picture *picture, const rgb_image *image,
                       quant_precision precision, gguf_error *err);

/* The same, a tile at a time. */
typedef struct {
    const run_vision *vision;
    size_t first_tile, done;
    image_tiles tiles;
    run_work *work;
} run_encoding;

/* End it even after a failure. The image is not needed afterwards. */
bool run_encoding_begin(run_encoding *e, const run_vision *vision, const run_picture *picture,
                        const rgb_image *image, quant_precision precision, gguf_error *err);
bool run_encoding_step(run_encoding *e, gguf_error *err); /* Until `done` is the count of its tiles. */
void run_encoding_end(run_encoding *e);                   /* Safe on { 0 }. */

static inline size_t run_picture_rows(const run_vision *vision, const run_picture *picture) {
    return picture->tiles.count * vision->images.tiles[picture->first_tile].count;
}
/* Frees the rows of a picture that no prompt will have again. Its tokens are never given to another. */
void run_vision_release(run_vision *vision, const run_picture *picture);

/* chat_tokenize(), with the pictures in the places that the template gave them, in order. The conversation's
 * `image_placeholder` must be that of the markers. A placeholder that a user typed stays text. */
bool run_vision_tokenize_chat(const run_vision *vision, const tokenizer *tok, const chat_prompt *prompt,
                              const run_picture *pictures, size_t count, token_list *out, gguf_error *err);
/* tokenizer_encode(), likewise. In a text with no placeholder, the pictures come first. */
bool run_vision_tokenize_text(const run_vision *vision, const tokenizer *tok, gguf_str text, unsigned flags,
                              const run_picture *pictures, size_t count, token_list *out, gguf_error *err);

/* The id that transformers has in the place of each row, or -1 if the vocabulary has none. */
int32_t run_vision_row_token(const run_vision *vision, const tokenizer *tok);

#endif
