#include "run/score/score.h"

#include "libgguf/support/show.h"
#include "run/score/verdict.h"

static void put_figures(const run_score *score, json_writer *json) {
    if (score->queries) {
        json_put_real(json, "rank_agreement", score->rank_agreement);
        json_put_real(json, "top1_agreement", score->top1_agreement);
        json_put_real(json, "score_difference_max", score->score_difference);
        json_put_uint(json, "queries", score->queries);
        json_put_uint(json, "chunks", score->chunks);
        return;
    }
    if (score->is_of_embeddings) {
        json_put_real(json, "cosine_mean", score->cosine_mean);
        json_put_real(json, "cosine_min", score->cosine_min);
        json_put_uint(json, "chunks", score->chunks);
        return;
    }
    json_put_real(json, "perplexity", score->perplexity);
    json_put_real(json, "perplexity_error", score->perplexity_error);
    json_put_uint(json, "chunks", score->chunks);
    if (!score->has_reference) return;
    json_put_real(json, "reference_perplexity", score->reference_perplexity);
    json_put_real(json, "kld_mean", score->kld_mean);
    json_put_real(json, "kld_error", score->kld_error);
    json_put_real(json, "kld_median", score->kld_median);
    json_put_real(json, "kld_p90", score->kld_p90);
    json_put_real(json, "kld_p99", score->kld_p99);
    json_put_real(json, "kld_p999", score->kld_p999);
    json_put_real(json, "kld_max", score->kld_max);
    json_put_real(json, "top1_agreement", score->top1_agreement);
}

static void print_figures(const run_score *score, FILE *stream) {
    if (score->queries) {
        fprintf(stream,
                "same order   %.2f%% of the pairs of documents, for %zu quer%s with %zu documents each\n",
                100 * score->rank_agreement, score->queries, score->queries == 1 ? "y" : "ies",
                score->chunks / score->queries);
        fprintf(stream, "same top-1   %.2f%%\n", 100 * score->top1_agreement);
        fprintf(stream, "scores       differ by at most %.4g\n", score->score_difference);
        return;
    }
    if (score->is_of_embeddings) {
        fprintf(stream,
                "cosine       %.6f (least %.6f), between the embeddings of %zu text%s of %zu tokens\n",
                score->cosine_mean, score->cosine_min, score->chunks, score->chunks == 1 ? "" : "s",
                score->positions / score->chunks);
        return;
    }
    fprintf(stream, "perplexity   %.4f +/- %.4f", score->perplexity, score->perplexity_error);
    if (score->has_reference) fprintf(stream, " (reference %.4f)", score->reference_perplexity);
    fprintf(stream, ", on %zu tokens in %zu chunk%s\n", score->positions, score->chunks,
            score->chunks == 1 ? "" : "s");
    if (!score->has_reference) return;
    fprintf(stream,
            "KLD          %.6f +/- %.6f (median %.4f, 90%% %.4f, 99%% %.4f, 99.9%% %.4f, largest %.4f)\n",
            score->kld_mean, score->kld_error, score->kld_median, score->kld_p90, score->kld_p99,
            score->kld_p999, score->kld_max);
    fprintf(stream, "same top-1   %.2f%%\n", 100 * score->top1_agreement);
}

static void put_kind(const run_kind_score *kind, bool has_reference, json_writer *json) {
    json_put_text(json, "kind", kind->name.text);
    json_put_uint(json, "tokens", kind->positions);
    if (!kind->is_known) return;
    json_put_real(json, "perplexity", kind->perplexity);
    json_put_real(json, "perplexity_error", kind->perplexity_error);
    if (!has_reference) return;
    json_put_real(json, "kld_mean", kind->kld_mean);
    json_put_real(json, "kld_error", kind->kld_error);
    json_put_real(json, "top1_agreement", kind->top1_agreement);
    json_put_text(json, "verdict", run_verdict_of_kld(kind->kld_mean)->name);
}

static void put_kinds(const run_score *score, json_writer *json) {
    json_begin_array(json, "kinds");
    for (size_t i = 0; i < score->kind_count; i++) {
        json_begin_object(json, NULL);
        put_kind(&score->kinds[i], score->has_reference, json);
        json_end_object(json);
    }
    json_end_array(json);
}

static void print_kind(const run_kind_score *kind, bool has_reference, FILE *stream) {
    if (has_reference)
        fprintf(stream, "KLD %.6f +/- %.6f  %-10s", kind->kld_mean, kind->kld_error,
                run_verdict_of_kld(kind->kld_mean)->name);
    else
        fprintf(stream, "perplexity %9.4f +/- %7.4f", kind->perplexity, kind->perplexity_error);
    fprintf(stream, " %6zu tokens of ", kind->positions);
    show_name(stream, kind->name.text);
    fputc('\n', stream);
}

static void print_kinds(const run_score *score, FILE *stream) {
    const run_kind_score *end = score->kinds + score->kind_count;
    const char *lead = "by kind";
    for (const run_kind_score *kind = score->kinds; kind < end; kind++) {
        if (!kind->is_known) continue;
        fprintf(stream, "%-13s", lead);
        print_kind(kind, score->has_reference, stream);
        lead = "";
    }
    size_t unknown = 0;
    for (const run_kind_score *kind = score->kinds; kind < end; kind++) {
        if (kind->is_known) continue;
        if (unknown++)
            fputs(", ", stream);
        else
            fprintf(stream, "%-13stoo few tokens of ", lead);
        show_name(stream, kind->name.text);
    }
    if (unknown) fputc('\n', stream);
}

void run_score_json(const run_score *score, json_writer *json) {
    const run_verdict *verdict = run_verdict_of(score);
    put_figures(score, json);
    if (verdict) json_put_text(json, "verdict", verdict->name);
    if (score->kind_count) put_kinds(score, json);
    if (*score->overflow) json_put_text(json, "overflow", score->overflow);
    run_parity_json(&score->parity, json);
}

void run_score_print(const run_score *score, FILE *stream) {
    const run_verdict *verdict = run_verdict_of(score);
    print_figures(score, stream);
    if (verdict) fprintf(stream, "verdict      %s loss: %s\n", verdict->name, verdict->advice);
    print_kinds(score, stream);
    run_parity_print(&score->parity, "", stream);
}

bool run_score_exceeds(const run_score *score, double limit, const char *name, const gguf_env *env) {
    bool differs = !isinf(limit) && (run_parity_fails(&score->parity, name, env) || *score->overflow);
    double loss = run_score_loss(score);
    if (loss <= limit) return differs;
    gguf_note(env, "the mean %s of %s is %.6f, which is above --max-kld %g",
              run_loss_name(run_figure_of(score)), name, loss, limit);
    return true;
}
