#include "libgguf/support/sha.h"

#include <nettle/base16.h>
#include <nettle/nettle-meta.h>

gguf_sha gguf_sha_start(gguf_sha_kind kind) {
    gguf_sha sha = { .algorithm = kind == GGUF_SHA1 ? &nettle_sha1 : &nettle_sha256 };
    sha.algorithm->init(&sha.state);
    return sha;
}

void gguf_sha_add(gguf_sha *sha, const void *bytes, size_t size) {
    if (size) sha->algorithm->update(&sha->state, size, bytes); /* Without a size, `bytes` may be NULL. */
    sha->size += size;
}

gguf_sha_text gguf_sha_digest(gguf_sha sha) {
    uint8_t bytes[SHA256_DIGEST_SIZE];
    gguf_sha_text digest = { 0 };
    sha.algorithm->digest(&sha.state, sha.algorithm->digest_size, bytes);
    base16_encode_update(digest.text, sha.algorithm->digest_size, bytes);
    return digest;
}

gguf_sha_text gguf_sha256_of(gguf_str bytes) {
    gguf_sha sha = gguf_sha_start(GGUF_SHA256);
    gguf_sha_add(&sha, bytes.data, bytes.size);
    return gguf_sha_digest(sha);
}
