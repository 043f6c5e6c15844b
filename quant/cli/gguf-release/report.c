#include "quant/cli/gguf-release/report.h"

#include "gpu/report.h"
#include "libgguf/support/show.h"
#include "quant/pipeline/report.h"
#include "run/score/compare.h"
#include "run/score/verdict.h"

void report_note_plan(const release_job *j, const release_estimate *e) {
    size_t made = j->pass.output_count, mended = 0, kept = 0;
    for (const rung *r = j->rungs; r < job_rungs_end(j); r++) {
        mended += r->needs_mending && !r->is_dropped;
        kept += r->file && !r->needs_mending && !r->is_dropped;
    }
    if (!e->peak_bytes && e->seconds == 0)
        gguf_note(j->pass.env, "all the files are finished already");
    else
        gguf_note(j->pass.env,
                  "%zu size%s to make, %zu to mend and %zu to keep: about %s, and %s of disk, of which at "
                  "most %s stay",
                  made, made == 1 ? "" : "s", mended, kept, show_duration(e->seconds).text,
                  show_bytes(e->peak_bytes).text, show_bytes(e->kept_bytes).text);
}

static void put_dropped(const release_job *j, json_writer *json) {
    json_begin_array(json, "left_out");
    for (const rung *r = j->rungs; r < job_rungs_end(j); r++)
        if (r->is_dropped) json_put_text(json, NULL, r->label);
    json_end_array(json);
}

static void print_dropped(const release_job *j) {
    size_t count = 0;
    for (const rung *r = j->rungs; r < job_rungs_end(j); r++)
        if (r->is_dropped) printf("%s%s", count++ ? ", " : "left out     ", r->label);
    if (count) puts(": a file that is no larger loses no more");
}

static void put_planned(const release_job *j, const rung *r, const quantize_output *o, const char *action,
                        json_writer *json) {
    json_begin_object(json, NULL);
    json_put_text(json, "label", r->label);
    json_put_text(json, "effort", j->request.effort->name);
    json_put_text(json, "action", action);
    quantize_output_json(o, json);
    json_end_object(json);
}

static void print_size(const rung *r, const quantize_output *o) {
    printf("%-12s %9s %6.2f bpw", r->label, show_bytes(o->size.bytes).text, quantize_bits_per_weight(o));
}

void report_plan(const release_job *j, const release_estimate *e) {
    json_writer json = { .stream = stdout };
    const quantize_output *next = j->pass.outputs;
    if (j->app->json) json_begin_object(&json, NULL), json_begin_array(&json, "outputs");
    for (const rung *r = j->rungs; r < job_rungs_end(j); r++) {
        if (r->is_dropped) continue;
        quantize_output o = r->file ? r->output : *next++;
        const char *action = !r->file ? "make" : r->needs_mending ? "mend" : "keep";
        o.path = NULL;
        o.forecasts = NULL; /* Nothing has been measured. */
        if (j->app->json)
            put_planned(j, r, &o, action, &json);
        else
            print_size(r, &o), printf("  %s\n", action);
    }
    if (!j->app->json) {
        print_dropped(j);
        quantize_print_towers(&j->pass, j->projector_path, j->lacks_projector ? "  make" : "  keep", stdout);
        printf("time         about %s\ndisk         %s, of which at most %s stay\n",
               show_duration(e->seconds).text, show_bytes(e->peak_bytes).text,
               show_bytes(e->kept_bytes).text);
        return;
    }
    json_end_array(&json);
    put_dropped(j, &json);
    quantize_towers_json(&j->pass, j->projector_path, j->lacks_projector ? "make" : "keep", &json);
    json_put_real(&json, "seconds", e->seconds);
    json_put_uint(&json, "disk_bytes", e->peak_bytes);
    gpu_json(j->pass.env->gpu, &json);
    json_end_object(&json);
}

static void print_rung(const rung *r) {
    const run_score *score = &r->output.verification.score;
    print_size(r, &r->output);
    if (score->queries)
        printf("  same order %6.2f%%  same top-1 %6.2f%%", 100 * score->rank_agreement,
               100 * score->top1_agreement);
    else if (score->is_of_embeddings)
        printf("  cosine %.6f", score->cosine_mean);
    else
        printf("  KLD %.6f  same top-1 %6.2f%%", score->kld_mean, 100 * score->top1_agreement);
    printf("  %s loss\n", run_verdict_of(score)->name);
}

static void print_release(const release_job *j, const char *upload) {
    const quantize_output *chosen = &j->recommended->output;
    for (const rung *r = j->rungs; r < job_rungs_end(j); r++)
        if (!r->is_dropped) print_rung(r);
    print_dropped(j);
    quantize_print_towers(&j->pass, j->projector_path, "", stdout);
    fputs("\nrecommended  ", stdout);
    show_name(stdout, chosen->path);
    putchar('\n');
    verify_print(&chosen->verification, stdout);
    if (upload) printf("\nNothing was uploaded. To publish the folder:\n%s\n", upload);
}

/* A dropped rung is smaller than none. */
static uint64_t rung_bytes(const void *rungs, size_t index) {
    const rung *r = (const rung *)rungs + index;
    return r->is_dropped ? UINT64_MAX : r->output.size.bytes;
}

static void put_finished(const release_job *j, const rung *r, json_writer *json) {
    const rung *smaller =
        j->rungs + run_next_smaller((size_t)(r - j->rungs), j->list.count, rung_bytes, j->rungs);
    json_begin_object(json, NULL);
    json_put_text(json, "label", r->label);
    json_put_text(json, "effort", j->request.effort->name);
    quantize_output_json(&r->output, json);
    if (smaller < job_rungs_end(j)) {
        run_comparison c = run_compare(&r->output.verification.score, &smaller->output.verification.score);
        run_comparison_json(&c, smaller->output.path, json);
    }
    json_end_object(json);
}

void report_release(const release_job *j, const char *upload) {
    json_writer json = { .stream = stdout };
    if (!j->app->json) {
        print_release(j, upload);
        return;
    }
    json_begin_object(&json, NULL);
    json_begin_array(&json, "outputs");
    for (const rung *r = j->rungs; r < job_rungs_end(j); r++)
        if (!r->is_dropped) put_finished(j, r, &json);
    json_end_array(&json);
    put_dropped(j, &json);
    quantize_towers_json(&j->pass, j->projector_path, NULL, &json);
    json_put_text(&json, "recommended", j->recommended->label);
    if (upload) json_put_text(&json, "upload", upload);
    gpu_json(j->pass.env->gpu, &json);
    json_end_object(&json);
}
