#include "run/vision/vision.h"

#include "libgguf/arch/towers/tower.h"
#include "run/model/tower.h"
#include "run/vision/fit.h"

bool run_vision_open(run_vision *v, gguf_source *projector, const gguf_source *text_model,
                     const gguf_env *env, gguf_error *err) {
    *v = (run_vision){ 0 };
    if (!run_vision_check_fit(projector, text_model, err)) return false;
    if (!(v->markers = run_markers_of(&projector->keys, err))) return gguf_fail_in_file(err, projector->path);
    if (!(v->tower = run_model_open(projector, env, err))) return false;
    v->processor = v->tower->hp.tower.processor;
    v->images.row_floats = v->tower->hp.tower.row_width;
    if (gguf_keys_bool(&projector->keys, GGUF_KEY_IMAGE_SEES_AHEAD, true))
        v->images.mutual = v->markers->mutual;
    return true;
}

void run_vision_close(run_vision *v) {
    run_images_free(&v->images);
    run_model_close(v->tower);
}

bool run_vision_place(run_vision *v, const rgb_image *image, run_picture *out, gguf_error *err) {
    const gguf_hparams *hp = &v->tower->hp;
    out->first_tile = v->images.count;
    if (!image_tiles_plan(&out->tiles, image->width, image->height, &v->processor, err)) return false;
    run_tile tile = { .width = out->tiles.width, out->tiles.height };
    for (uint32_t i = 0; i < out->tiles.count; i++)
        if (!run_images_add(&v->images, run_tile_rows(hp, &tile), run_tile_grid(hp, &tile).columns, err))
            return false;
    return true;
}

bool run_encoding_begin(run_encoding *e, const run_vision *v, const run_picture *picture,
                        const rgb_image *image, quant_precision precision, gguf_error *err) {
    const run_model *tower = v->tower;
    *e = (run_encoding){ v, picture->first_tile };
    if (!image_tiles_make(&e->tiles, image, &v->processor, tower->env, err)) return false;
    size_t patches = run_tile_patches(&tower->hp, &(run_tile){ .width = e->tiles.width, e->tiles.height });
    uint64_t bytes = run_work_bytes(tower, patches) + run_state_floats(tower, patches) * sizeof(float);
    return gguf_env_has_room(tower->env, bytes, err) &&
           (e->work = run_work_create(tower, patches, precision, err));
}

bool run_encoding_step(run_encoding *e, gguf_error *err) {
    const run_image_tile *out = &e->vision->images.tiles[e->first_tile + e->done];
    run_tile tile = { image_tile(&e->tiles, (uint32_t)e->done++), e->tiles.width, e->tiles.height };
    bool ok = run_tower_encode(e->work, &tile, out->rows, err);
    gguf_progress_advance(e->vision->tower->env, out->count, NULL);
    return ok;
}

void run_encoding_end(run_encoding *e) {
    run_work_destroy(e->work);
    image_tiles_free(&e->tiles);
    *e = (run_encoding){ 0 };
}

bool run_vision_encode(const run_vision *v, const run_picture *picture, const rgb_image *image,
                       quant_precision precision, gguf_error *err) {
    run_encoding e;
    bool ok = run_encoding_begin(&e, v, picture, image, precision, err);
    while (ok && e.done < e.tiles.count) ok = run_encoding_step(&e, err);
    run_encoding_end(&e);
    return ok;
}

void run_vision_release(run_vision *v, const run_picture *picture) {
    for (size_t i = picture->first_tile; i < picture->first_tile + picture->tiles.count; i++) {
        free(v->images.tiles[i].rows);
        v->images.tiles[i].rows = NULL;
    }
}
