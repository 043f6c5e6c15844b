#include "quant/pipeline/old_text.h"

#include "quant/pipeline/images.h"
#include "quant/pipeline/plan/method.h"

bool old_text_read(const quantize_job *j, old_text *old, gguf_error *err) {
    const quantize_request *r = j->request;
    *old = (old_text){ 0 };
    return effort_mark(r->effort) || r->images.count ||
           text_chunks_of_0_1(&r->calibration_text, j->model, &old->chunks, &old->identity, err);
}

bool old_text_take(quantize_job *j, old_text *old, gguf_error *err) {
    gguf_note(j->env, TEXT_OF_0_1_NOTE "%s", j->illustration_count ? ", and without images" : "");
    run_chunks unused = j->chunks;
    j->chunks = old->chunks;
    old->chunks = unused;
    j->text = old->identity;
    quantize_drop_images(j);
    for (size_t i = 0; i < j->output_count; i++)
        method_record_calibration(&j->outputs[i].plan.file.keys, &j->text, &j->chunks, NULL);
    gguf_env silent; /* A note on too little text has been given. */
    run_model quiet = run_model_quiet(j->model, &silent);
    return rounding_text_worth(&quiet, &j->chunks, &j->text_worth, err);
}
