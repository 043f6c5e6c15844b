#include "quant/pipeline/calibrate/effort.h"

#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/kernels/feedback_factor.h"

/* The first is the default. */
static const effort efforts[] = {
    { "normal", .builtin_tokens = 65536, .precision = QUANT_ROUGH, .screened = QUANT_USUAL_SCREENED,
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

const char *effort_mark(const effort *e) { return e == efforts ? NULL : e->name; }
