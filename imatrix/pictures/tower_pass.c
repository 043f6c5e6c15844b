#include "imatrix/pictures/tower_pass.h"

#include "run/model/tower.h"

static run_tile tile_of(const image_tiles *tiles) {
    return (run_tile){ tiles->values, tiles->width, tiles->height };
}

static size_t patches_of(const picture_set *set, size_t index) {
    run_tile tile = tile_of(&set->items[index].place.tiles);
    return run_tile_patches(&set->vision.tower->hp, &tile);
}

size_t pictures_patches(const picture_set *set) {
    size_t total = 0;
    for (size_t i = 0; i < set->count; i++) total += patches_of(set, i);
    return total;
}

size_t pictures_most_patches(const picture_set *set) {
    size_t most = 0;
    for (size_t i = 0; i < set->count; i++) most = GGUF_MAX(most, patches_of(set, i));
    return most;
}

uint64_t pictures_tile_bytes(const picture_set *set) {
    uint64_t side = set->vision.tower->hp.tower.patch_size;
    return pictures_most_patches(set) * side * side * 3 * (sizeof(float) + 1);
}

uint64_t pictures_encode_bytes(const picture_set *set) {
    const run_model *tower = set->vision.tower;
    size_t patches = pictures_most_patches(set);
    return run_work_bytes(tower, patches) + run_state_floats(tower, patches) * sizeof(float) +
           pictures_tile_bytes(set);
}

bool pictures_embed(run_work *work, const picture_set *set, run_array states, gguf_error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < set->count; i++) {
        image_tiles tiles;
        ok = image_tiles_make(&tiles, &set->items[i].pixels, &set->vision.processor, work->model->env, err);
        run_tile tile = tile_of(&tiles);
        ok = ok && run_tower_embed(work, &tile, states, err);
        image_tiles_free(&tiles);
        states = run_array_at(states, run_state_floats(work->model, patches_of(set, i)));
    }
    return ok;
}

bool pictures_layer(run_work *work, const picture_set *set, int layer, const run_weights *weights,
                    run_array states, gguf_error *err) {
    for (size_t i = 0; i < set->count; i++) {
        run_tile tile = tile_of(&set->items[i].place.tiles);
        run_tower_layer(work, layer, weights, &tile, states, NULL);
        run_prefetch_layer(work, layer + 1);
        if (!run_check_layer(work, layer, weights, states, patches_of(set, i), err)) return false;
        gguf_progress_advance(work->model->env, 1, NULL);
        states = run_array_at(states, run_state_floats(work->model, patches_of(set, i)));
    }
    return true;
}
