/* The parts of a request that gguf-quantize and gguf-release fill in alike. */
#ifndef QUANT_CLI_COMMON_SETTINGS_H
#define QUANT_CLI_COMMON_SETTINGS_H

#include "convert/model.h"
#include "libgguf/program/cli.h"
#include "quant/pipeline/request.h"

/* No output yet, and no type chosen. */
quantize_request settings_default(void);

/* `field` may be NULL, and `chunks` is 0 for the default, or -1 for all. */
text_request settings_text(const cli *app, gguf_strings files, const char *field, int64_t chunks);

typedef struct {
    const model_options *opened_with;
    gguf_env *env;
} plan_reviewer;

/* Has each plan checked against the adapters and against what llama.cpp loads. `reviewer` must last. */
void settings_review(quantize_request *request, plan_reviewer *reviewer);

#endif
