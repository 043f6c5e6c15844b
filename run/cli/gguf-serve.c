#include <signal.h>
#include <time.h>

#include "libgguf/support/show.h"
#include "run/cli/gguf-serve/server.h"

#define FIELD(name) .offset = offsetof(options, name)
static const cli_option option_table[] = {
    { "--host", "ADDRESS",
      "where to listen (default: 127.0.0.1); any but a loopback address needs --api-key-file", FIELD(host),
      CLI_TEXT },
    { "--port", "N", "0 takes any that is free (default: 8080)", FIELD(port), CLI_INTEGER, 0, 65535 },
    { "--api-key-file", "FILE",
      "answer only clients that have a key from this file, which has one on each line", FIELD(key_file),
      CLI_TEXT },
    { "--allow-host", "NAME", "another name that clients know this server by; may be repeated",
      FIELD(allowed_hosts), CLI_LIST },
    { "-np, --parallel", "N", "how many replies of a model are generated at once (default: 8)",
      FIELD(parallel), CLI_INTEGER, 1, MOST_PARALLEL },
    { "--queue", "N", "how many more requests may wait (default: 64)", FIELD(queue), CLI_INTEGER, 0,
      MOST_QUEUE },
    { "--timeout", "SECONDS",
      "how long a client may be idle, or stall a request or its response (default: 30)", FIELD(timeout),
      CLI_REAL, 0.1, 86400 },
    { "-c, --ctx-size", "N", "the most tokens of a prompt and its reply together (default: the model's)",
      FIELD(context), CLI_INTEGER, 0, 1 << 24 },
    { "--mmproj, -mm", "FILE", "a projector, for all the GGUF models that it fits; may be repeated",
      FIELD(projectors), CLI_LIST },
    { "--chat-template-file", "FILE", "a Jinja template to use instead of the models' own",
      FIELD(template_file), CLI_TEXT },
    { "--cache-type", "f16|q8_0|f32", "the type of the KV cache (default: f16, or with --exact f32)",
      FIELD(cache_type), CLI_TEXT },
    { "--exact", NULL, "compute in F32, where llama.cpp rounds inputs to 8 bits", FIELD(exact) },
    { "--jinja, --embeddings, --reranking, --metrics", NULL, CLI_IGNORED_HELP ": these are always on",
      FIELD(ignored.flag) },
    CLI_IGNORED_OPTIONS(offsetof(options, ignored)),
};

static atomic_bool is_told_to_stop;

static void on_stop_signal(int signal_number) {
    (void)signal_number;
    is_told_to_stop = true;
}

/* A second signal has its usual effect. One that nohup or a shell has turned off stays so. */
static void catch_stop_signals(void) {
    static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
    struct sigaction action = { .sa_handler = on_stop_signal, .sa_flags = (int)(SA_RESETHAND | SA_RESTART) },
                     before;
    for (size_t i = 0; i < GGUF_COUNT_OF(signals); i++)
        if (sigaction(signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

/* Closes the connections that are late, and after a signal, stops the engine once all have been answered. */
static void *watch(void *context) {
    server *s = context;
    for (bool is_closed = false; !is_closed || connections_count_requests(&s->connections);) {
        if (is_told_to_stop && !is_closed) {
            http_stop_listening(s);
            is_closed = true;
        }
        connections_close_late(&s->connections);
        nanosleep(&(struct timespec){ .tv_nsec = 50000000 }, NULL);
    }
    serve_engine_stop(&s->engine);
    return NULL;
}

static void announce(const server *s) {
    if (s->app->json) {
        json_writer json = { .stream = stdout };
        json_begin_object(&json, NULL);
        json_put_text(&json, "url", s->listener.url);
        json_begin_array(&json, "models");
        for (size_t i = 0; i < s->models.count; i++) json_put_text(&json, NULL, s->models.items[i].name);
        json_end_array(&json);
        json_end_object(&json);
    } else {
        for (size_t i = 0; i < s->models.count; i++) {
            fputs(i ? ", " : "serving ", stdout);
            show_name(stdout, s->models.items[i].name);
        }
        printf(" at %s\n", s->listener.url);
    }
    fflush(stdout);
}

/* The models run on this thread, which has opened the GPU. */
static bool serve(server *s, gguf_error *err) {
    pthread_t watcher;
    s->app->env.listener = NULL; /* A note could quote a request. */
    catch_stop_signals();
    if (!http_start(s, err)) return false;
    int failure = pthread_create(&watcher, NULL, watch, s);
    if (failure) return gguf_fail_errno(err, failure, "", "start a thread");
    announce(s);
    serve_engine_run(&s->engine);
    pthread_join(watcher, NULL);
    return true;
}

static bool run(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    server s = { app, o, .listener.socket = -1, .connections = { PTHREAD_MUTEX_INITIALIZER, o->timeout } };
    bool ok = access_open(&s.access, o, &app->env, err) && listener_open(&s.listener, o, err) &&
              open_models(&s, err) &&
              serve_engine_init(&s.engine, &s.models, (size_t)(o->parallel + o->queue), err) &&
              serve(&s, err);
    http_stop(&s);
    listener_close(&s.listener);
    serve_engine_free(&s.engine);
    close_models(&s);
    access_close(&s.access);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-serve",
        .usage = "MODEL... [OPTIONS]",
        .summary = "Serves models to any OpenAI client, and shows two of them side by side in a browser.",
        .examples = "  gguf-serve model.gguf\n"
                    "  gguf-serve q4.gguf hf://HuggingFaceTB/SmolLM2-135M-Instruct --port 9000",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_RUNS_MODEL | CLI_USES_MODEL,
        .max_arguments = MOST_MODELS - 1,
        .run = run,
    };
    return cli_main(
        &program, argc, argv,
        &(options){ .host = "127.0.0.1", .port = 8080, .parallel = 8, .queue = 64, .timeout = 30 });
}
