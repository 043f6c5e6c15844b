#include <inttypes.h>

#include "libgguf/support/platform.h"
#include "run/cli/gguf-serve/server.h"

typedef struct {
    const char *name, *help;
} metric;

static const metric model_metrics[SERVE_FIGURE_COUNT] = {
    [SERVE_PROMPT_TOKENS] = { "prompt_tokens_total", "Tokens of prompts and other inputs that were run." },
    [SERVE_CACHED_TOKENS] = { "cached_tokens_total", "Tokens of prompts that the cache had." },
    [SERVE_DECODED_TOKENS] = { "decoded_tokens_total",
                               "Generated tokens that were run: all but a reply's last." },
    [SERVE_PROMPT_SECONDS] = { "prompt_seconds_total", "Time in passes over prompts." },
    [SERVE_DECODING_SECONDS] = { "decoding_seconds_total", "Time in passes over generated tokens." },
    [SERVE_RUNNING] = { "replies_running", "Replies that are being generated." },
    [SERVE_WAITING] = { "replies_waiting", "Replies that wait for their turn." },
    [SERVE_CACHE_BYTES] = { "cache_bytes", "The KV cache, with the prefixes that are kept." },
};

static void describe(gguf_buffer *out, metric m) {
    gguf_buffer_printf(out, "# HELP ggufkit_%s %s\n# TYPE ggufkit_%s %s\n", m.name, m.help, m.name,
                       gguf_ends_with(m.name, "_total") ? "counter" : "gauge");
}

static void put_gauge(gguf_buffer *out, metric m, uint64_t value) {
    describe(out, m);
    gguf_buffer_printf(out, "ggufkit_%s %" PRIu64 "\n", m.name, value);
}

static void put_label(gguf_buffer *out, const char *text) {
    for (; *text; text++) {
        if (strchr("\\\"\n", *text)) gguf_buffer_append(out, "\\", 1);
        gguf_buffer_append(out, *text == '\n' ? "n" : text, 1);
    }
}

void write_metrics(server *s, const char *item, gguf_buffer *out, serve_fault *fault) {
    serve_figures figures[MOST_MODELS];
    (void)item, (void)fault;
    put_gauge(out, (metric){ "requests_active", "Requests that run or wait." },
              serve_engine_figures(&s->engine, figures));
    put_gauge(out, (metric){ "body_bytes", "The bodies of the requests in progress." }, s->body_bytes);
    put_gauge(out, (metric){ "resident_bytes", "Resident memory, with the weights." },
              gguf_platform_resident());
    describe(out,
             (metric){ "responses_total", "Responses by status. With 499, the client went away first." });
    for (unsigned status = 0; status < STATUS_END; status++) {
        uint64_t count = s->responses[status];
        if (count)
            gguf_buffer_printf(out, "ggufkit_responses_total{status=\"%u\"} %" PRIu64 "\n", status, count);
    }
    for (serve_figure f = 0; f < SERVE_FIGURE_COUNT; f++) {
        describe(out, model_metrics[f]);
        for (size_t i = 0; i < s->models.count; i++) {
            gguf_buffer_printf(out, "ggufkit_%s{model=\"", model_metrics[f].name);
            put_label(out, s->models.items[i].name);
            gguf_buffer_printf(out, "\"} %.15g\n", figures[i][f]);
        }
    }
}
