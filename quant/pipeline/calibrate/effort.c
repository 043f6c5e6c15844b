#include "quant/pipeline/calibrate/effort.h"

#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/kernels/feedback_factor.h"

/* The first is the default. */
static const effort efforts[] = {
    { "normal", .samples_builtin = true, .precision = QUANT_ROUGH, .screened = QUANT_USUAL_SCREENED,
      .refit_tokens = 16384, .refit_bits = 4 },
    { "fast", .tokens = 4096, .precision = QUANT_ROUGH, .screened = QUANT_USUAL_SCREENED },
    { "best", .precision = QUANT_CLOSE, .screened = 4 * QUANT_USUAL_SCREENED, .refit_tokens = 131072,
      .refit_bits = 7 },
};

const effort *effort_named(const char *name) {
    for (const effort *e = efforts; name && e < efforts + GGUF_COUNT_OF(efforts); e++)
        if (strcmp(e->name, name) == 0) return e;
    return efforts;
}

/* Beyond so many tokens for each column, four times as many take only 3% off the loss. */
size_t effort_builtin_tokens(const effort *e, const gguf_hparams *hp) {
    enum { TOKENS_A_COLUMN = 8, LEAST = 40960, MOST = 65536 };
    uint64_t wanted = TOKENS_A_COLUMN * (uint64_t)gguf_widest_input(hp);
    if (hp->experts) wanted = wanted * hp->experts / hp->experts_used;
    return e->samples_builtin ? (size_t)GGUF_MIN(GGUF_MAX(wanted, LEAST), MOST) : 0;
}

const char *effort_mark(const effort *e) { return e == efforts ? NULL : e->name; }
