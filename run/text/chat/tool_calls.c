#include "run/text/chat/tool_calls.h"

#include "libgguf/support/json_scanner.h"
#include "run/text/jinja/json.h"
#include "run/text/jinja/scan.h"

const char *const chat_call_openers[] = { "<tool_call>", "[TOOL_CALLS]", "<|python_tag|>", NULL };

/* A fault in its memory means that the text is no call. */
typedef struct {
    jinja_scanner s;
    chat_calls *calls;
} reading;

static void reject(reading *r) { jinja_fault(r->s.j, "no call"); }

static bool take(reading *r, const char *word) {
    jinja_skip_spaces(&r->s);
    return !r->s.j->failed && jinja_take(&r->s, word);
}

static jinja_text take_until(reading *r, const char *end) {
    size_t at = jinja_find(r->s.j, r->s.text, jinja_text_of(end), r->s.at);
    if (at == JINJA_NOWHERE) reject(r);
    jinja_text passed = jinja_advance(&r->s, at == JINJA_NOWHERE ? 0 : at - r->s.at);
    jinja_take(&r->s, end);
    return passed;
}

static jinja_text take_word(reading *r) {
    size_t size = 0;
    while (r->s.at + size < r->s.text.size && !jinja_peek_in(&r->s, size, "[{")) size++;
    return jinja_strip(r->s.j, jinja_advance(&r->s, size), NULL, JINJA_LEFT | JINJA_RIGHT);
}

static jinja_value take_json(reading *r) {
    gguf_str rest = jinja_bytes(jinja_cut(r->s.text, r->s.at, r->s.text.size));
    json_scanner scanner = json_scan(rest);
    json_scan_value(&scanner);
    return jinja_json_read(r->s.j, jinja_advance(&r->s, (size_t)(scanner.at - rest.data)));
}

/* The "function" of the tool of that name, or nothing. */
static jinja_value function_named(reading *r, jinja_text name) {
    jinja *j = r->s.j;
    for (size_t i = 0; i < r->calls->tools.count; i++) {
        jinja_value function = chat_member(j, r->calls->tools.items[i], "function");
        if (jinja_equal(j, chat_member(j, function, "name"), jinja_string(name))) return function;
    }
    return JINJA_NOTHING;
}

static bool is_name(jinja_text name) {
    for (size_t i = 0; i < name.size; i++)
        if ((uint8_t)name.data[i] <= ' ') return false;
    return name.size > 0;
}

static gguf_str keep(chat_calls *calls, jinja_text text) {
    gguf_str copy = { gguf_arena_copy(&calls->memory, text.data, text.size, &(gguf_error){ 0 }), text.size };
    calls->failed |= !copy.data;
    return copy;
}

static void add(reading *r, jinja_text name, jinja_value arguments) {
    jinja *j = r->s.j;
    chat_calls *calls = r->calls;
    jinja_json_style style = jinja_json_plain();
    if (arguments.kind == JINJA_STRING) arguments = jinja_json_read(j, arguments.text);
    if (!is_name(name) || arguments.kind != JINJA_DICT) reject(r);
    jinja_text json = jinja_json_write(j, arguments, &style);
    if (j->failed) return;
    chat_call *items = gguf_grow(calls->items, &calls->capacity, calls->count + 1, sizeof *items, j->err);
    calls->failed |= !items;
    if (!items) return;
    calls->items = items;
    items[calls->count++] = (chat_call){ keep(calls, name), keep(calls, json) };
}

/* Bare JSON may be an answer, so it must name a tool. */
static void add_object(reading *r, jinja_value call, bool is_bare) {
    jinja *j = r->s.j;
    jinja_value name = chat_member(j, call, "name"), arguments = chat_member(j, call, "arguments");
    if (!jinja_is_given(arguments)) arguments = chat_member(j, call, "parameters");
    if (!jinja_is_given(arguments) && !is_bare) arguments = jinja_collection(JINJA_DICT, (jinja_list){ 0 });
    if (name.kind != JINJA_STRING || (is_bare && !jinja_is_given(function_named(r, name.text))))
        reject(r);
    else
        add(r, name.text, arguments);
}

static void read_json(reading *r, bool is_bare) {
    jinja_value value = take_json(r);
    if (value.kind != JINJA_LIST) add_object(r, value, is_bare);
    for (size_t i = 0; value.kind == JINJA_LIST && i < value.list.count; i++)
        add_object(r, value.list.items[i], is_bare);
}

static bool allows_string(jinja *j, jinja_value schema) {
    jinja_value type = chat_member(j, schema, "type"), choices = chat_member(j, schema, "anyOf");
    bool allows = jinja_equal(j, type, jinja_string_of("string"));
    for (size_t i = 0; type.kind == JINJA_LIST && i < type.list.count; i++)
        allows |= jinja_equal(j, type.list.items[i], jinja_string_of("string"));
    for (size_t i = 0; choices.kind == JINJA_LIST && i < choices.list.count; i++)
        allows |= allows_string(j, choices.list.items[i]);
    return allows;
}

static bool is_json(jinja_text text) {
    jinja trial = { &(gguf_error){ 0 } };
    jinja_json_read(&trial, text);
    jinja_release(&trial);
    return !trial.failed;
}

/* It stands on lines of its own, without quotes, so only its schema tells 12 from "12". Templates print
 * the other scalars as Python does. */
static jinja_value parameter_value(jinja *j, jinja_text text, jinja_value schema) {
    size_t start = text.size && text.data[0] == '\n';
    text = jinja_cut(text, start, text.size - (text.size > start && text.data[text.size - 1] == '\n'));
    if (allows_string(j, schema)) return jinja_string(text);
    int word = jinja_word_index("False True None", jinja_bytes(text));
    if (word >= 0) return word == 2 ? jinja_none() : jinja_bool(word);
    return is_json(text) ? jinja_json_read(j, text) : jinja_string(text);
}

static void read_tagged_function(reading *r) {
    jinja *j = r->s.j;
    jinja_text name = take_until(r, ">");
    jinja_value schemas = chat_member(j, chat_member(j, function_named(r, name), "parameters"), "properties");
    jinja_list arguments = { 0 };
    while (take(r, "<parameter=")) {
        jinja_value key = jinja_string(take_until(r, ">"));
        const jinja_value *schema = schemas.kind == JINJA_DICT ? jinja_lookup(j, schemas.list, key) : NULL;
        jinja_set(j, &arguments, key,
                  parameter_value(j, take_until(r, "</parameter>"), schema ? *schema : JINJA_NOTHING));
    }
    if (!take(r, "</function>")) reject(r);
    add(r, name, jinja_collection(JINJA_DICT, arguments));
}

static void read_mistral(reading *r) {
    jinja_text name = take_word(r);
    if (!name.size) {
        read_json(r, false);
        return;
    }
    if (take(r, "[CALL_ID]")) take_word(r);
    take(r, "[ARGS]");
    add(r, name, take_json(r));
}

size_t chat_calls_read(chat_calls *calls, gguf_str text) {
    jinja j = { &(gguf_error){ 0 } };
    reading r = { { &j, jinja_borrow(text) }, calls };
    size_t before = calls->count;
    if (take(&r, "<tool_call>")) {
        if (take(&r, "<function="))
            read_tagged_function(&r);
        else
            read_json(&r, false);
        take(&r, "</tool_call>");
    } else if (take(&r, "[TOOL_CALLS]")) {
        read_mistral(&r);
    } else {
        read_json(&r, !take(&r, "<|python_tag|>"));
        take(&r, ";");
    }
    if (j.failed) calls->count = before;
    jinja_release(&j);
    return calls->count > before ? r.s.at : 0;
}

bool chat_calls_add(chat_calls *calls, gguf_str name, gguf_str arguments) {
    jinja j = { &(gguf_error){ 0 } };
    add(&(reading){ { &j }, calls }, jinja_borrow(name), jinja_string(jinja_borrow(arguments)));
    jinja_release(&j);
    return !j.failed;
}

void chat_calls_free(chat_calls *calls) {
    free(calls->items);
    gguf_arena_free(&calls->memory);
}
