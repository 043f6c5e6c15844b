#include "quant/cli/common/settings.h"

#include "convert/lora/rounding.h"
#include "inspect/check/plan.h"
#include "inspect/footprint.h"

quantize_request settings_default(void) {
    return (quantize_request){ .recipe = { .embedding_type = GGUF_DTYPE_COUNT,
                                           .output_type = GGUF_DTYPE_COUNT } };
}

text_request settings_text(const cli *app, gguf_strings files, const char *field, int64_t chunks) {
    return (text_request){ .files = files.items,
                           .file_count = files.count,
                           .field = field,
                           .max_chunks = (size_t)GGUF_MAX(chunks, 0),
                           .asks_for_all = chunks < 0,
                           .parse_special = app->parse_special };
}

static bool review(void *context, const gguf_plan *plan, const gguf_source *source, gguf_error *err) {
    const plan_reviewer *r = context;
    return lora_check_types(plan, source, r->opened_with, r->env, err) &&
           inspect_check_plan(plan, source, r->env, err);
}

void settings_review(quantize_request *request, plan_reviewer *reviewer) {
    request->review = review;
    request->reviewer = reviewer;
    request->review_bytes = inspect_writing_bytes;
}
