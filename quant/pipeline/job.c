#include "quant/pipeline/job.h"

void quantize_output_release(quantize_output *o) {
    gguf_outfile_close(o->plan_file);
    gguf_writer_close(o->writer);
    resume_close(&o->resume, false);
    quant_plan_free(&o->plan);
    free(o->forecasts);
    free(o->path);
    free(o->resume_path);
    free(o->part_path);
    *o = (quantize_output){ 0 };
}

void quantize_job_release(quantize_job *j) {
    for (size_t i = 0; i < j->output_count; i++) quantize_output_release(&j->outputs[i]);
    free(j->outputs);
    gguf_source_close(j->written_projector);
    quantize_output_release(&j->projector_output);
    gguf_arena_free(&j->importance.memory);
    gguf_buffer_free(&j->notes.given);
    free(j->peaks);
    free(j->chunks.tokens);
    free(j->illustrated.tokens);
    pictures_close(&j->pictures);
    free(j->verification.tokens);
    run_model_close(j->model);
}
