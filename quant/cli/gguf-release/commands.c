#include "quant/cli/gguf-release/commands.h"

#include <inttypes.h>

#include "convert/hub/address.h"
#include "convert/model.h"
#include "gpu/report.h"
#include "libgguf/support/show.h"

/* Text that would act on a terminal is escaped, as $'...' reads it. */
static void put_word(gguf_buffer *out, const char *word) {
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-/:@,+";
    const char *quote = word[0] && !word[strspn(word, plain)] ? "" : "'";
    gguf_buffer_printf(out, " %s", quote);
    for (size_t left = strlen(word), length; left; word += length, left -= length) {
        uint32_t code = 0;
        length = gguf_utf8_decode(word, left, &code);
        if (code == '\'') {
            gguf_buffer_printf(out, "'\\''");
        } else if (length && !show_is_control(code)) {
            gguf_buffer_append(out, word, length);
        } else {
            length = GGUF_MAX(length, 1);
            for (size_t i = 0; i < length; i++)
                gguf_buffer_printf(out, "'$'\\x%02x''", (unsigned char)word[i]);
        }
    }
    gguf_buffer_printf(out, "%s", quote);
}

/* Nothing for a NULL value. */
static void put_option(gguf_buffer *out, const char *option, const char *value) {
    if (!value) return;
    put_word(out, option);
    put_word(out, value);
}

static void put_count(gguf_buffer *out, const char *option, int64_t count) {
    if (count) gguf_buffer_printf(out, " %s %" PRId64, option, count);
}

static void put_flag(gguf_buffer *out, const char *option, bool is_set) {
    if (is_set) put_word(out, option);
}

static const char *finish(release_job *j, gguf_buffer *text, bool ok, gguf_error *err) {
    const char *kept = ok && gguf_buffer_finish(text, err)
                           ? gguf_arena_copy(&j->list.names, text->data, text->size, err)
                           : NULL;
    gguf_buffer_free(text);
    return kept;
}

static const char *published_name(release_job *j, const char *path, gguf_error *err) {
    if (gguf_starts_with(path, HUB_SCHEME)) return path;
    if (gguf_is_folder(path)) return outputs_keep(&j->list, model_stem(path, err), err);
    return gguf_base_name(path);
}

bool commands_name_adapters(release_job *j, gguf_strings *names, gguf_error *err) {
    const gguf_strings *adapters = &j->app->adapters;
    if (!adapters->count) return true;
    bool ok = (names->items = gguf_arena_alloc(&j->list.names, adapters->count, sizeof(char *), err)) != NULL;
    for (; ok && names->count < adapters->count; names->count++)
        ok = (names->items[names->count] = published_name(j, adapters->items[names->count], err)) != NULL;
    return ok;
}

static bool put_source(release_job *j, gguf_buffer *out, gguf_error *err) {
    gguf_str file = hub_address_of(j->app->model).file;
    const release_origin *o = &j->origin;
    const char *name = o->repository ? gguf_arena_format(&j->list.names, err, HUB_SCHEME "%s@%s%s%.*s",
                                                         o->repository, o->revision, file.size ? "/" : "",
                                                         (int)file.size, file.size ? file.data : "")
                                     : published_name(j, j->app->model, err);
    if (name && name[0] == '-') put_word(out, "-m");
    if (name) put_word(out, name);
    return name != NULL;
}

static bool put_texts(release_job *j, gguf_buffer *out, const char *option, gguf_strings files,
                      gguf_error *err) {
    for (size_t i = 0; i < files.count; i++) {
        const char *name = published_name(j, files.items[i], err);
        if (!name) return false;
        put_option(out, option, name);
    }
    return true;
}

static bool put_projector(release_job *j, gguf_buffer *out, gguf_error *err) {
    const projector_options *o = &j->options->projector;
    const char *file = o->file;
    output_label type = output_label_of(&j->request.projector);
    put_flag(out, "--no-mmproj", o->is_declined);
    if (strcmp(type.text, file ? "COPY" : "F16") != 0) put_option(out, "--mmproj-type", type.text);
    return put_texts(j, out, "--mmproj", (gguf_strings){ &file, file != NULL }, err) &&
           put_texts(j, out, "--image", o->images, err);
}

static void put_labels(const release_job *j, gguf_buffer *out, const char *option, bool of_budgets) {
    size_t count = 0;
    for (const rung *r = j->rungs; !j->is_default_ladder && r < job_rungs_end(j); r++) {
        if (r->is_dropped || (r->output.request.mode == RECIPE_BUDGET) != of_budgets) continue;
        if (!count) put_word(out, option);
        gguf_buffer_printf(out, "%s%s", count++ ? "," : " ", r->label);
    }
}

const char *commands_release(release_job *j, gguf_strings adapters, gguf_error *err) {
    const release_options *o = j->options;
    const cli *app = j->app;
    gguf_buffer out = { 0 };
    gguf_buffer_printf(&out, "gguf-release");
    bool ok = put_source(j, &out, err);
    gguf_buffer_printf(&out, " -o %s-GGUF", j->name);
    for (size_t i = 0; i < adapters.count; i++) put_option(&out, "--lora", adapters.items[i]);
    put_labels(j, &out, "--mixes", false);
    put_labels(j, &out, "--size", true);
    ok = ok && put_texts(j, &out, "-f", o->files, err) &&
         put_texts(j, &out, "--verify-file", o->verify_files, err);
    ok = ok && put_projector(j, &out, err);
    put_option(&out, "--field", o->field);
    put_option(&out, "--encoding", app->env.encoding);
    put_flag(&out, "--parse-special", app->parse_special);
    put_option(&out, "--effort", effort_mark(j->request.effort));
    put_count(&out, "-c", o->context);
    put_count(&out, "--chunks", o->chunks);
    put_count(&out, "--verify-chunks", o->verify_chunks);
    for (size_t i = 0; i < app->set.count; i++) put_option(&out, "--set", app->set.items[i]);
    if (app->split_max_size != JOB_SPLIT_MAX_SIZE)
        gguf_buffer_printf(&out, " --split-max-size %" PRIu64, app->split_max_size);
    put_flag(&out, "--allow-requantize", o->allow_requantize);
    put_flag(&out, "--allow-inexact", app->allow_inexact);
    if (app->env.gpu) put_option(&out, "--device", gpu_api_name(gpu_info_of(app->env.gpu)->api));
    return finish(j, &out, ok, err);
}

/* A repository that is named without an owner is the user's own. */
const char *commands_upload(release_job *j, gguf_error *err) {
    const char *path = j->folder.path;
    const char *folder = gguf_arena_format(&j->list.names, err, "%s%s", path[0] == '-' ? "./" : "", path);
    gguf_buffer out = { 0 };
    gguf_buffer_printf(&out, "hf upload %s-GGUF", j->name);
    if (folder) put_word(&out, folder);
    put_word(&out, ".");
    put_option(&out, "--exclude", FOLDER_WORK "/*");
    return finish(j, &out, folder != NULL, err);
}
