/* SHA-1 and SHA-256 of a stream, through Nettle. */
#ifndef LIBGGUF_SUPPORT_SHA_H
#define LIBGGUF_SUPPORT_SHA_H

#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "libgguf/support/str.h"

typedef enum { GGUF_SHA1, GGUF_SHA256 } gguf_sha_kind;

enum { GGUF_SHA1_DIGITS = 2 * SHA1_DIGEST_SIZE, GGUF_SHA256_DIGITS = 2 * SHA256_DIGEST_SIZE };

typedef struct {
    const struct nettle_hash *algorithm;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    uint64_t size; /* Of the bytes so far. */
} gguf_sha;

typedef struct {
    char text[GGUF_SHA256_DIGITS + 1];
} gguf_sha_text;

gguf_sha gguf_sha_start(gguf_sha_kind kind);
void gguf_sha_add(gguf_sha *sha, const void *bytes, size_t size);
/* The digest of the bytes so far, in lower-case hexadecimal. */
gguf_sha_text gguf_sha_digest(gguf_sha sha);
gguf_sha_text gguf_sha256_of(gguf_str bytes);

#endif
