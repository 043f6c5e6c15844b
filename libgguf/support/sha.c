#include "libgguf/support/sha.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

#include "libgguf/support/memory.h"

/* The first 32 bits of the fractions of the cube roots of the first 64 primes. */
static const uint32_t sha256_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static inline uint32_t rotate_right(uint32_t x, int bits) { return x >> bits | x << (32 - bits); }
static inline uint32_t rotate_left(uint32_t x, int bits) { return rotate_right(x, 32 - bits); }
static inline uint32_t choose(uint32_t x, uint32_t y, uint32_t z) { return z ^ (x & (y ^ z)); }
static inline uint32_t majority(uint32_t x, uint32_t y, uint32_t z) { return y ^ ((x ^ y) & (y ^ z)); }

static inline uint32_t load_big_endian(const uint8_t *p) {
    return (uint32_t)p[0] << 24 | (uint32_t)p[1] << 16 | (uint32_t)p[2] << 8 | p[3];
}

/* Both keep the last 16 words of the message schedule in a ring. Unrolled, every index is a constant and
 * the shift of the variables costs nothing. */
static void compress_sha1(uint32_t state[8], const uint8_t *block) {
    uint32_t w[16], a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
#pragma GCC unroll 80
    for (size_t i = 0; i < 80; i++) {
        w[i % 16] = i < 16 ? load_big_endian(block + 4 * i)
                           : rotate_left(w[(i - 3) % 16] ^ w[(i - 8) % 16] ^ w[(i - 14) % 16] ^ w[i % 16], 1);
        uint32_t mixed = i < 20   ? choose(b, c, d) + 0x5a827999
                         : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                         : i < 60 ? majority(b, c, d) + 0x8f1bbcdc
                                  : (b ^ c ^ d) + 0xca62c1d6;
        uint32_t next = rotate_left(a, 5) + mixed + e + w[i % 16];
        e = d, d = c, c = rotate_left(b, 30), b = a, a = next;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
}

static void compress_sha256(uint32_t state[8], const uint8_t *block) {
    uint32_t w[16], a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 64
    for (size_t i = 0; i < 64; i++) {
        if (i < 16) {
            w[i] = load_big_endian(block + 4 * i);
        } else {
            uint32_t x = w[(i - 15) % 16], y = w[(i - 2) % 16];
            w[i % 16] += (rotate_right(x, 7) ^ rotate_right(x, 18) ^ x >> 3) + w[(i - 7) % 16] +
                         (rotate_right(y, 17) ^ rotate_right(y, 19) ^ y >> 10);
        }
        uint32_t first = h + sha256_constants[i] + w[i % 16] + choose(e, f, g) +
                         (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25));
        uint32_t second =
            (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) + majority(a, b, c);
        h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

#if defined(__x86_64__)
/* The SHA extensions do two rounds at once, on the variables held as ABEF and CDGH, A in the top lane. */
__attribute__((target("sha,ssse3"))) static void compress_sha256_x86(uint32_t state[8],
                                                                     const uint8_t *block) {
    const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    const __m128i dcba = _mm_shuffle_epi32(_mm_loadu_si128((const void *)state), 0x1B);
    const __m128i hgfe = _mm_shuffle_epi32(_mm_loadu_si128((const void *)(state + 4)), 0x1B);
    __m128i w[4], abef = _mm_unpackhi_epi64(hgfe, dcba), cdgh = _mm_unpacklo_epi64(hgfe, dcba);
#pragma GCC unroll 16
    for (size_t i = 0; i < 16; i++) {
        if (i < 4) {
            w[i] = _mm_shuffle_epi8(_mm_loadu_si128((const void *)(block + 16 * i)), big_endian);
        } else {
            __m128i sum = _mm_add_epi32(_mm_sha256msg1_epu32(w[i % 4], w[(i - 3) % 4]),
                                        _mm_alignr_epi8(w[(i - 1) % 4], w[(i - 2) % 4], 4));
            w[i % 4] = _mm_sha256msg2_epu32(sum, w[(i - 1) % 4]);
        }
        __m128i words = _mm_add_epi32(w[i % 4], _mm_loadu_si128((const void *)(sha256_constants + 4 * i)));
        cdgh = _mm_sha256rnds2_epu32(cdgh, abef, words);
        abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_unpackhi_epi64(words, words));
    }
    _mm_storeu_si128((void *)state,
                     _mm_shuffle_epi32(_mm_add_epi32(dcba, _mm_unpackhi_epi64(cdgh, abef)), 0x1B));
    _mm_storeu_si128((void *)(state + 4),
                     _mm_shuffle_epi32(_mm_add_epi32(hgfe, _mm_unpacklo_epi64(cdgh, abef)), 0x1B));
}
#endif

static gguf_sha_compressor *fastest_sha256(void) {
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    const char *cap = getenv("GGUF_CPU");
    if (!(cap && strcasecmp(cap, "scalar") == 0) && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
        (ebx & bit_SHA))
        return compress_sha256_x86;
#endif
    return compress_sha256;
}

gguf_sha gguf_sha_start(gguf_sha_kind kind) {
    if (kind == GGUF_SHA1)
        return (
            gguf_sha){ kind, compress_sha1, { 0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0 } };
    return (gguf_sha){ kind,
                       fastest_sha256(),
                       { 0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab,
                         0x5be0cd19 } };
}

void gguf_sha_add(gguf_sha *sha, const void *bytes, size_t size) {
    for (const uint8_t *at = bytes; size;) {
        size_t held = (size_t)(sha->size % GGUF_SHA_BLOCK_BYTES),
               part = GGUF_MIN(size, GGUF_SHA_BLOCK_BYTES - held);
        if (part == GGUF_SHA_BLOCK_BYTES) {
            sha->compress(sha->state, at);
        } else {
            memcpy(sha->block + held, at, part);
            if (held + part == GGUF_SHA_BLOCK_BYTES) sha->compress(sha->state, sha->block);
        }
        sha->size += part;
        at += part;
        size -= part;
    }
}

gguf_sha_text gguf_sha_digest(gguf_sha sha) {
    /* A one bit, zeros, and the length in bits as 8 big-endian bytes that end a block. */
    uint8_t tail[GGUF_SHA_BLOCK_BYTES + 8] = { 0x80 };
    size_t length = (size_t)(gguf_round_up(sha.size + 9, GGUF_SHA_BLOCK_BYTES) - sha.size);
    for (size_t i = 0; i < 8; i++) tail[length - 1 - i] = (uint8_t)(sha.size * 8 >> 8 * i);
    gguf_sha_add(&sha, tail, length);

    gguf_sha_text digest;
    size_t digits = sha.kind == GGUF_SHA1 ? GGUF_SHA1_DIGITS : GGUF_SHA256_DIGITS;
    for (size_t at = 0; at < digits; at += 8)
        snprintf(digest.text + at, sizeof digest.text - at, "%08" PRIx32, sha.state[at / 8]);
    return digest;
}
