/* --effort: how much time a calibration spends for a better file. */
#ifndef QUANT_PIPELINE_CALIBRATE_EFFORT_H
#define QUANT_PIPELINE_CALIBRATE_EFFORT_H

#include "libgguf/arch/inputs.h"
#include "quant/compute/ops.h"

#define EFFORT_NAMES "fast|normal|best"

typedef struct {
    const char *name;
    size_t tokens;             /* Of the text, unless --chunks is given. 0 is all. */
    bool samples_builtin;      /* Then effort_builtin_tokens() is not all. */
    quant_precision precision; /* Of the pass that gathers statistics. */
    int screened;              /* As in quant_feedback. */
    /* The last matrix of an MLP is refitted on so many tokens, if its others have fewer bits for each weight.
     */
    size_t refit_tokens;
    double refit_bits;
} effort;

/* One of EFFORT_NAMES, or NULL for the default. */
const effort *effort_named(const char *name);

/* The tokens to take of the built-in text, unless --chunks is given. 0 is all. */
size_t effort_builtin_tokens(const effort *e, const gguf_hparams *hp);

static inline bool effort_refits(const effort *e, gguf_dtype type) {
    return gguf_dtype_is_quantized(type) && 8 * (double)gguf_dtype_bytes(type, 256) < 256 * e->refit_bits;
}

/* The name, or NULL for the default, which leaves no trace in files and fingerprints: those from before there
 * were levels are the default's. */
const char *effort_mark(const effort *e);

#endif
