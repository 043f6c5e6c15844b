#include "run/serve/pictures.h"

#include "run/image/decode.h"

#define MOST_UNUSED_BYTES (64 * GGUF_MIB)

static bool decode(const serve_pictures *set, gguf_str bytes, rgb_image *image, gguf_error *err) {
    return image_decode(image, bytes, "", set->vision.tower->env, err);
}

/* Its pixels are decoded again when its turn comes, so that waiting pictures take no memory. */
static serve_picture *place(serve_pictures *set, gguf_str bytes, gguf_error *err) {
    rgb_image image = { 0 };
    serve_picture *picture = gguf_alloc(1, sizeof *picture, err);
    bool ok = picture && decode(set, bytes, &image, err) &&
              run_vision_place(&set->vision, &image, &picture->placed, err);
    image_free(&image);
    if (!ok) free(picture);
    return ok ? picture : NULL;
}

serve_picture *serve_pictures_take(serve_pictures *set, gguf_str bytes, gguf_error *err) {
    gguf_sha_text hash = gguf_sha256_of(bytes);
    serve_picture **link = &set->first;
    while (*link && strcmp((*link)->hash.text, hash.text) != 0) link = &(*link)->next;
    serve_picture *picture = *link ? *link : place(set, bytes, err);
    if (!picture) return NULL;
    if (*link) *link = picture->next;
    picture->hash = hash;
    picture->users++;
    picture->next = set->first;
    return set->first = picture;
}

static void end_encoding(serve_pictures *set) {
    run_encoding_end(&set->encoding);
    set->encoded = NULL;
}

static bool begin_encoding(serve_pictures *set, const serve_picture *picture, gguf_str bytes,
                           gguf_error *err) {
    rgb_image image;
    set->encoded = picture;
    bool ok = decode(set, bytes, &image, err) &&
              run_encoding_begin(&set->encoding, &set->vision, &picture->placed, &image, set->precision, err);
    image_free(&image);
    return ok;
}

bool serve_pictures_encode(serve_pictures *set, serve_picture *picture, gguf_str bytes, gguf_error *err) {
    if (set->encoded && set->encoded != picture) return true;
    bool ok =
        (set->encoded || begin_encoding(set, picture, bytes, err)) && run_encoding_step(&set->encoding, err);
    picture->is_encoded = ok && set->encoding.done == picture->placed.tiles.count;
    if (!ok || picture->is_encoded) end_encoding(set);
    return ok;
}

static void drop_unused(serve_pictures *set, uint64_t most_bytes) {
    uint64_t bytes = 0;
    for (serve_picture **link = &set->first, *p; (p = *link);) {
        if (!p->users && p->is_encoded)
            bytes +=
                run_picture_rows(&set->vision, &p->placed) * set->vision.images.row_floats * sizeof(float);
        if (p->users || (p->is_encoded && bytes <= most_bytes)) {
            link = &p->next;
            continue;
        }
        if (set->encoded == p) end_encoding(set);
        run_vision_release(&set->vision, &p->placed);
        *link = p->next;
        free(p);
    }
}

void serve_pictures_give_back(serve_pictures *set, serve_picture *picture) {
    if (!--picture->users) drop_unused(set, MOST_UNUSED_BYTES);
}

void serve_pictures_close(serve_pictures *set) {
    drop_unused(set, 0);
    run_vision_close(&set->vision);
}
