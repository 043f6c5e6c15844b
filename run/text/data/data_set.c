#include "run/text/data/data_set.h"

#include <inttypes.h>

#include "libgguf/support/infile.h"
#include "run/text/data/files.h"
#include "run/text/data/formats.h"
#include "run/text/data/records.h"
#include "run/text/data/sample.h"
#include "run/text/data/templates.h"
#include "run/text/jinja/json.h"

enum {
    /* A long text is sampled by passages of about a chunk. */
    PASSAGE_BYTES = 2048,
    MAX_PASSAGE_BYTES = 4 * PASSAGE_BYTES,
    /* This much is read even if less is needed. It takes no time, and finds every fault in a small
     * data set. */
    CHECKED_BYTES = 16 << 20,
};

/* The date that Llama 3's templates fall back on. */
const struct tm data_fixed_date = {
    .tm_year = 124, .tm_mon = 6, .tm_mday = 26, .tm_wday = 5, .tm_yday = 207
};

typedef struct {
    const data_request *request;
    const gguf_source *source;
    gguf_env *env;
    gguf_error *err;
    data_templates templates;
    data_sample sample;
    chat_prompt passage;
    const char *path; /* Of the file at hand. */
    const char *gap;  /* The separator that follows the last passage. */
    uint64_t bytes;
    bool has_chats;
} reader;

static bool is_done(const reader *r) {
    return !r->request->sha && r->bytes > CHECKED_BYTES && data_sample_is_complete(&r->sample);
}

/* Offers r->passage to the sample, and empties it. */
static bool offer(reader *r, const char *gap) {
    gguf_buffer *text = &r->passage.text;
    if (r->request->sha) {
        gguf_sha_add(r->request->sha, r->gap, strlen(r->gap));
        gguf_sha_add(r->request->sha, text->data, text->size);
    }
    r->gap = gap;
    r->bytes += text->size;
    gguf_buffer_append(text, gap, strlen(gap));
    bool ok =
        gguf_buffer_finish(text, r->err) && data_sample_offer(&r->sample, &r->passage, strlen(gap), r->err);
    text->size = r->passage.typed_count = 0;
    return ok;
}

static bool offer_text(reader *r, gguf_str text, const char *gap) {
    gguf_buffer_append(&r->passage.text, text.data, text.size);
    return (r->request->parse_special || chat_prompt_mark_typed(&r->passage, 0, text.size, r->err)) &&
           offer(r, gap);
}

/* A passage ends with a line if it can, and else with a word. */
static size_t passage_size(gguf_str text) {
    size_t most = GGUF_MIN(text.size, MAX_PASSAGE_BYTES);
    if (most <= PASSAGE_BYTES) return most;
    const char *end = memchr(text.data + PASSAGE_BYTES, '\n', most - PASSAGE_BYTES);
    if (!end) end = memchr(text.data + PASSAGE_BYTES, ' ', most - PASSAGE_BYTES);
    return end ? (size_t)(end + 1 - text.data) : gguf_utf8_valid_prefix(text.data, most);
}

static bool read_plain(reader *r, data_stream *stream) {
    while (!is_done(r)) {
        gguf_str text;
        if (!data_stream_peek(stream, MAX_PASSAGE_BYTES + 1, &text, r->err)) return false;
        size_t size = passage_size(text);
        if (!size) break;
        bool ends_inside_line = size == text.size && text.data[size - 1] != '\n';
        if (!offer_text(r, (gguf_str){ text.data, size }, ends_inside_line ? "\n" : "")) return false;
        data_stream_take(stream, size);
    }
    return true;
}

static bool offer_document(reader *r, gguf_str text) {
    for (size_t size; (size = passage_size(text)); text = (gguf_str){ text.data + size, text.size - size })
        if (!offer_text(r, (gguf_str){ text.data, size }, size == text.size ? "\n\n" : "")) return false;
    return true;
}

/* In an array the record's number is given too, since the whole array may be on one line. */
static bool fail_in_record(reader *r, const data_records *records, const char *step) {
    gguf_error *err = r->err;
    if (records->is_in_array)
        return gguf_fail(err, err->status, "line %u: record %" PRIu64 ": %s%s", records->line,
                         records->number, step, err->what);
    return gguf_fail(err, err->status, "line %u: %s%s", records->line, step, err->what);
}

static bool offer_chat(reader *r, chat_conversation *chat, const data_records *records) {
    const chat_template *template = data_template_for(&r->templates, chat, r->err);
    if (!template) return false;
    r->has_chats = true;
    if (!chat_template_render(template, chat, &r->passage, &(gguf_env){ 0 }, r->err))
        return fail_in_record(r, records, "the model's template fails on this conversation: ");
    data_check_roles(chat, (gguf_str){ r->passage.text.data, r->passage.text.size });
    return chat->memory.failed ? fail_in_record(r, records, "") : offer(r, "");
}

/* The parser's message has the line already. */
static bool refuse_json(reader *r, const data_records *records, gguf_str json) {
    gguf_error *err = r->err;
    if (err->status == GGUF_ERR_MEMORY) return false;
    size_t shown = gguf_utf8_valid_prefix(json.data, GGUF_MIN(json.size, 40));
    return gguf_fail(err, err->status, "%s; fix or remove record %" PRIu64 ", which starts with %.*s",
                     err->what, records->number, (int)shown, json.data);
}

static bool take_record(reader *r, chat_conversation *chat, const data_records *records, gguf_str json) {
    jinja_value record = jinja_json_read_record(&chat->memory, jinja_borrow(json), records->line);
    if (chat->memory.failed) return refuse_json(r, records, json);
    bool has_template = chat_template_source(&r->source->keys, CHAT_TEMPLATE_KEY).size > 0;
    jinja_value images = r->request->images ? captioned_images_of(chat, record) : JINJA_NOTHING;
    bool has_images = jinja_is_given(images), has_more = !has_images || record.list.count > 2;
    jinja_text text =
        has_more ? data_interpret(chat, record, r->request->field, has_template) : jinja_text_of("");
    if (has_images) {
        captioned_offer(r->request->images, chat, &(captioned_record){ r->path, images, text });
        chat->image_placeholder = ""; /* The text has no rows for it. */
    }
    if (chat->memory.failed) return fail_in_record(r, records, "");
    return chat->messages.count ? offer_chat(r, chat, records) : offer_document(r, jinja_bytes(text));
}

static bool read_records(reader *r, data_stream *stream) {
    data_records records = { stream, .line = 1 };
    gguf_str json;
    bool ok = true;
    while (ok && !is_done(r) && (ok = data_records_next(&records, &json, r->err)) && json.size) {
        chat_conversation chat;
        chat_begin(&chat, false, r->err);
        ok = take_record(r, &chat, &records, json);
        chat_release(&chat);
    }
    return ok;
}

static bool holds_records(const char *path) {
    return data_name_ends(path, ".jsonl") || data_name_ends(path, ".json") || data_name_ends(path, ".ndjson");
}

static bool starts_with_record(gguf_str head, const char *field) {
    gguf_str line;
    gguf_error unused;
    if (!gguf_next_line(&head, &line) || !line.size || line.data[0] != '{') return false;
    chat_conversation chat;
    chat_begin(&chat, false, &unused);
    data_interpret(&chat, jinja_json_read_record(&chat.memory, jinja_borrow(line), 1), field, true);
    chat_release(&chat);
    return !chat.memory.failed;
}

/* Refuses a file that its name would have read in the wrong way: a pointer file, a web page, or
 * JSON records. */
static bool check_is_as_named(reader *r, const char *path, gguf_str head) {
    const char *meaning = head.size ? gguf_identify_bytes(head.data, head.size) : NULL;
    if (meaning && (strstr(meaning, " pointer;") || (holds_records(path) && head.data[0] == '<')))
        return gguf_fail(r->err, GGUF_ERR_FORMAT, "not a data set: it is %s", meaning);
    return holds_records(path) || data_name_ends(path, ".txt") ||
           !starts_with_record(head, r->request->field) ||
           gguf_fail(r->err, GGUF_ERR_ARGUMENT,
                     "it holds records, but its name does not say so; give it as a file whose name ends in "
                     ".jsonl, or in .txt to take it as plain text");
}

static bool read_file(reader *r, const char *path) {
    enum { HEAD_BYTES = 1 << 18 };
    gguf_str head;
    r->path = path;
    data_stream *stream = data_stream_open(path, r->env, r->err);
    bool is_kept_whole = !r->request->tokens && !holds_records(path);
    bool ok = stream &&
              (!is_kept_whole || data_sample_expect(&r->sample, data_stream_size(stream), r->err)) &&
              data_stream_peek(stream, HEAD_BYTES, &head, r->err) && check_is_as_named(r, path, head) &&
              (holds_records(path) ? read_records : read_plain)(r, stream);
    data_stream_close(stream);
    return ok || gguf_fail_in_file(r->err, path);
}

/* `firsts`, if not NULL, gets the index of the first file of each path. */
static bool list_files(const char *const *paths, size_t count, data_files *files, size_t *firsts,
                       gguf_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (firsts) firsts[i] = files->count;
        if (!data_files_add(files, paths[i], err)) return false;
    }
    return true;
}

bool data_set_check(const char *const *paths, size_t count, const char *field, gguf_error *err) {
    data_files files = { 0 };
    bool ok = list_files(paths, count, &files, NULL, err), has_records = false;
    for (size_t i = 0; ok && i < files.count; i++) has_records |= holds_records(files.paths[i]);
    data_files_free(&files);
    return ok &&
           (!field || has_records ||
            gguf_fail(
                err, GGUF_ERR_ARGUMENT,
                "--field names a member of JSON records; give -f a file whose name ends in .jsonl or .json"));
}

/* A file that is not reached still gets its label, at the text's end. */
static bool read_files(reader *r, const data_files *files, const size_t *firsts, text_labels *labels) {
    bool by_file = files->count <= TEXT_MAX_KINDS;
    const char *const *names = by_file ? (const char *const *)files->paths : r->request->paths;
    size_t count = by_file ? files->count : r->request->path_count;
    if (r->sample.shuffles || count < 2 || count > TEXT_MAX_KINDS) count = 0;
    for (size_t i = 0, next = 0; i < files->count; i++) {
        if (next < count && (by_file || firsts[next] == i))
            text_labels_add_path(labels, r->sample.kept.text.size, names, count, next++);
        if (!is_done(r) && !read_file(r, files->paths[i])) return false;
    }
    return true;
}

bool data_set_read(const data_request *request, const gguf_source *source, data_set *out, gguf_env *env,
                   gguf_error *err) {
    reader r = { .request = request,
                 .source = source,
                 .env = env,
                 .err = err,
                 .templates = { source, request->fixes_date ? &data_fixed_date : NULL },
                 .sample = { source, env, request->tokens },
                 .gap = "" };
    data_files files = { 0 };
    size_t *firsts = gguf_alloc(request->path_count, sizeof *firsts, err);
    bool ok = firsts && list_files(request->paths, request->path_count, &files, firsts, err);
    r.sample.shuffles =
        ok && request->samples && (files.count > 1 || (files.count && holds_records(files.paths[0])));
    *out = (data_set){ 0 };
    ok = ok && read_files(&r, &files, firsts, &out->labels);
    out->has_chats = r.has_chats;
    ok = ok && (data_sample_finish(&r.sample, &out->text, err) || gguf_fail_in_file(err, request->paths[0]));
    data_templates_close(&r.templates);
    data_sample_free(&r.sample);
    chat_prompt_free(&r.passage);
    free(firsts);
    data_files_free(&files);
    return ok;
}
