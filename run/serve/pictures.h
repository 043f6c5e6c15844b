/* The pictures of one model's requests. Equal bytes get equal tokens, so a chat that goes on neither encodes
 * its pictures again, nor runs them through the model again. */
#ifndef RUN_SERVE_PICTURES_H
#define RUN_SERVE_PICTURES_H

#include "libgguf/support/sha.h"
#include "run/vision/vision.h"

typedef struct serve_picture serve_picture;
struct serve_picture {
    gguf_sha_text hash;
    run_picture placed;
    size_t users;
    bool is_encoded;
    serve_picture *next;
};

/* Start from { 0 }, and open the vision if there is a projector. */
typedef struct {
    run_vision vision;
    quant_precision precision;
    serve_picture *first;  /* The most recently taken. */
    run_encoding encoding; /* One at a time, which bounds the memory. */
    const serve_picture *encoded;
} serve_pictures;

/* Gives the picture its tokens, or finds that it has them. */
serve_picture *serve_pictures_take(serve_pictures *set, gguf_str bytes, gguf_error *err);
/* Encodes one more tile of it, unless another picture is being encoded. */
bool serve_pictures_encode(serve_pictures *set, serve_picture *picture, gguf_str bytes, gguf_error *err);
void serve_pictures_give_back(serve_pictures *set, serve_picture *picture);
void serve_pictures_close(serve_pictures *set);

#endif
