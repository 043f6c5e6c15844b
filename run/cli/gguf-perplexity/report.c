#include "run/cli/gguf-perplexity/report.h"

#include "gpu/report.h"
#include "inspect/overview.h"
#include "libgguf/support/show.h"
#include "run/score/compare.h"
#include "run/score/verdict.h"

typedef struct {
    uint64_t bytes; /* The size of its GGUF files, or of a checkpoint's tensors. */
    double bits_per_weight;
} model_size;

static model_size size_of(const run_model *model) {
    inspect_overview overview;
    inspect_overview_of(model->source, &overview);
    return (model_size){ overview.files ? overview.file_bytes : overview.all.bytes,
                         inspect_bits_per_weight(&overview.all) };
}

static gguf_str base_name(const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/') end--;
    size_t start = end;
    while (start && path[start - 1] != '/') start--;
    return (gguf_str){ path + start, end - start };
}

/* A model card has no use for folders, unless they are all that tells two files apart. */
static gguf_str name_of(const score_report *r, const run_model *model) {
    gguf_str name = base_name(model->source->path);
    for (size_t i = 0; i <= r->count; i++) {
        const run_model *other = i < r->count ? r->models[i] : r->reference;
        if (other && other != model && gguf_str_equal(name, base_name(other->source->path)))
            return gguf_str_of(model->source->path);
    }
    return name;
}

static void begin_row(const score_report *r, const run_model *model) {
    model_size size = size_of(model);
    fputs("| ", stdout);
    show_markdown(stdout, name_of(r, model), true);
    printf("%s | %s | %.2f |", model == r->reference ? " (reference)" : "", show_bytes(size.bytes).text,
           size.bits_per_weight);
}

static void print_figures(const run_score *s) {
    const run_verdict *verdict = run_verdict_of(s);
    if (s->queries)
        printf(" %.1f%% | %.1f%% |", 100 * s->rank_agreement, 100 * s->top1_agreement);
    else if (s->is_of_embeddings)
        printf(" %.6f | %.6f |", s->cosine_mean, s->cosine_min);
    else
        printf(" %.3f ± %.3f |", s->perplexity, s->perplexity_error);
    if (s->has_reference)
        printf(" %.5f ± %.5f | %.4f | %.1f%% |", s->kld_mean, s->kld_error, s->kld_p99,
               100 * s->top1_agreement);
    if (verdict) printf(" %s |", verdict->name);
    putchar('\n');
}

static void print_table(const score_report *r) {
    const run_score *first = r->scores;
    bool predicts = run_figure_of(first) == RUN_KLD;
    fputs("| File | Size | Bits per weight |", stdout);
    if (first->queries)
        puts(" Rank agreement | Top-1 agreement | Loss |\n|---|--:|--:|--:|--:|---|");
    else if (first->is_of_embeddings)
        puts(" Mean cosine | Least cosine | Loss |\n|---|--:|--:|--:|--:|---|");
    else if (first->has_reference)
        puts(" Perplexity | Mean KLD | KLD, 99th percentile | Top-1 agreement | Loss "
             "|\n|---|--:|--:|--:|--:|--:|--:|---|");
    else
        puts(" Perplexity |\n|---|--:|--:|--:|");
    if (r->reference) begin_row(r, r->reference);
    if (r->reference && !predicts) puts(" | | |");
    if (r->reference && predicts) printf(" %.3f | | | | |\n", first->reference_perplexity);
    for (size_t i = 0; i < r->count; i++) {
        begin_row(r, r->models[i]);
        print_figures(&r->scores[i]);
    }
    printf("\nMeasured on %zu tokens of ", first->positions);
    show_markdown(stdout, base_name(r->text_path), false);
    printf(", in %zu chunk%s of %zu.%s\n", first->chunks, first->chunks == 1 ? "" : "s", r->chunks->length,
           predicts ? " ± is one standard error." : "");
}

static void print_kind_figures(const run_score *s) {
    for (const run_kind_score *kind = s->kinds; kind < s->kinds + s->kind_count; kind++) {
        if (kind->is_known && s->has_reference)
            printf(" %.4f ± %.4f, %s |", kind->kld_mean, kind->kld_error,
                   run_verdict_of_kld(kind->kld_mean)->name);
        else if (kind->is_known)
            printf(" %.2f ± %.2f |", kind->perplexity, kind->perplexity_error);
        else
            fputs(" too few |", stdout);
    }
    putchar('\n');
}

static void print_kinds(const score_report *r) {
    const run_score *first = r->scores;
    if (!first->kind_count) return;
    printf("\n| %s |", first->has_reference ? "Mean KLD" : "Perplexity");
    for (size_t i = 0; i < first->kind_count; i++) {
        putchar(' ');
        show_markdown(stdout, gguf_str_of(first->kinds[i].name.text), true);
        printf(" (%zu tokens) |", first->kinds[i].positions);
    }
    fputs("\n|---|", stdout);
    for (size_t i = 0; i < first->kind_count; i++) fputs("--:|", stdout);
    putchar('\n');
    for (size_t i = 0; i < r->count; i++) {
        fputs("| ", stdout);
        show_markdown(stdout, name_of(r, r->models[i]), true);
        fputs(" |", stdout);
        print_kind_figures(&r->scores[i]);
    }
}

static uint64_t model_bytes(const void *report, size_t index) {
    return size_of(((const score_report *)report)->models[index]).bytes;
}

/* Compares a model with the next smaller, which it returns. NULL for the smallest. */
static const run_model *compare_model(const score_report *r, size_t index, run_comparison *out) {
    size_t other = run_next_smaller(index, r->count, model_bytes, r);
    if (other == r->count) return NULL;
    *out = run_compare(&r->scores[index], &r->scores[other]);
    return r->models[other];
}

static void begin_item(const score_report *r, size_t index) {
    fputs("- ", stdout);
    show_markdown(stdout, name_of(r, r->models[index]), false);
}

static void print_comparisons(const score_report *r) {
    if (r->count > 1) putchar('\n');
    for (size_t i = 0; i < r->count; i++) {
        run_comparison comparison;
        const run_model *other = compare_model(r, i, &comparison);
        if (!other) continue;
        begin_item(r, i);
        printf(" %s ", run_ranking_words(comparison.ranking));
        show_markdown(stdout, name_of(r, other), false);
        fputs(": ", stdout);
        run_comparison_print(&comparison, "±", stdout);
        putchar('\n');
    }
}

static void print_long_scores(const score_report *r) {
    if (!r->long_scores->length) return;
    putchar('\n');
    for (size_t i = 0; i < r->count; i++) {
        begin_item(r, i);
        fputs(": ", stdout);
        run_long_print(&r->long_scores[i], stdout);
    }
}

/* Indented, so that Markdown takes the examples for code. */
static void print_parity(const score_report *r) {
    for (size_t i = 0; i < r->count; i++) {
        if (!run_parity_differs(&r->scores[i].parity)) continue;
        putchar('\n');
        show_markdown(stdout, name_of(r, r->models[i]), false);
        puts(" takes text otherwise than the reference:\n");
        run_parity_print(&r->scores[i].parity, "    ", stdout);
    }
}

static bool print_for_people(const score_report *r, report_style style, const tokenizer *tok,
                             gguf_error *err) {
    if (style == AS_MARKDOWN) {
        print_table(r);
        print_comparisons(r);
        print_kinds(r);
        print_long_scores(r);
        print_parity(r);
    } else {
        run_score_print(r->scores, stdout);
        run_long_print(r->long_scores, stdout);
    }
    for (size_t i = 0; tok && i < r->count; i++) {
        fputs("\nWhere ", stdout);
        show_markdown(stdout, name_of(r, r->models[i]), false);
        puts(" strays most:\n");
        if (!print_passages(&r->scores[i], r->chunks, tok, err)) return false;
    }
    return true;
}

static bool put_score(json_writer *json, const score_report *r, size_t index, const tokenizer *tok,
                      gguf_error *err) {
    json_begin_object(json, NULL);
    if (r->count > 1) {
        model_size size = size_of(r->models[index]);
        json_put_text(json, "model", r->models[index]->source->path);
        json_put_uint(json, "bytes", size.bytes);
        json_put_real(json, "bpw", size.bits_per_weight);
    }
    run_score_json(&r->scores[index], json);
    run_long_json(&r->long_scores[index], json);
    run_comparison comparison;
    const run_model *other = compare_model(r, index, &comparison);
    if (other) run_comparison_json(&comparison, other->source->path, json);
    bool ok = !tok || put_passages(json, &r->scores[index], r->chunks, tok, err);
    if (r->count == 1) gpu_json(r->models[0]->env->gpu, json);
    json_end_object(json);
    return ok;
}

static bool print_json(const score_report *r, const tokenizer *tok, gguf_error *err) {
    json_writer json = { .stream = stdout };
    if (r->count == 1) return put_score(&json, r, 0, tok, err);
    bool ok = true;
    json_begin_object(&json, NULL);
    json_begin_array(&json, "models");
    for (size_t i = 0; ok && i < r->count; i++) ok = put_score(&json, r, i, tok, err);
    json_end_array(&json);
    gpu_json(r->models[0]->env->gpu, &json);
    json_end_object(&json);
    return ok;
}

bool print_report(const score_report *report, report_style style, gguf_error *err) {
    tokenizer *tok = NULL; /* Only for passages. */
    if (report->scores->worst_count && !(tok = tokenizer_open(report->models[0]->source, err))) return false;
    bool ok = style == AS_JSON ? print_json(report, tok, err) : print_for_people(report, style, tok, err);
    tokenizer_close(tok);
    return ok;
}
