/* SHA-1 and SHA-256 (FIPS 180-4), over a stream. */
#ifndef LIBGGUF_SUPPORT_SHA_H
#define LIBGGUF_SUPPORT_SHA_H

#include <stddef.h>
#include <stdint.h>

typedef enum { GGUF_SHA1, GGUF_SHA256 } gguf_sha_kind;

enum { GGUF_SHA_BLOCK_BYTES = 64, GGUF_SHA1_DIGITS = 40, GGUF_SHA256_DIGITS = 64 };

typedef void gguf_sha_compressor(uint32_t state[8], const uint8_t *block);

typedef struct {
    gguf_sha_kind kind;
    gguf_sha_compressor *compress;
    uint32_t state[8];
    uint64_t size;
    uint8_t block[GGUF_SHA_BLOCK_BYTES]; /* The bytes since the last whole block. */
} gguf_sha;

typedef struct {
    char text[GGUF_SHA256_DIGITS + 1];
} gguf_sha_text;

gguf_sha gguf_sha_start(gguf_sha_kind kind);
void gguf_sha_add(gguf_sha *sha, const void *bytes, size_t size);
/* The digest of the bytes so far, in lower-case hexadecimal. */
gguf_sha_text gguf_sha_digest(gguf_sha sha);

#endif
