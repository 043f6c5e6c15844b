#include "run/text/chat/answer.h"

static const struct {
    const char *opener, *closer;
} thoughts[] = { { "<think>", "</think>" },
                 { "[THINK]", "[/THINK]" },
                 { "<|channel>thought", "<channel|>" } };

#define RECIPIENT "to=functions."
static const char *const header_starts[] = { "<|channel|>", "<|start|>", RECIPIENT, NULL };

const char *const *chat_answer_markers(bool has_tools) {
    enum { OF_CALLS = 6 };
    static const char *const markers[] = {
        "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[CALL_ID]",  "[ARGS]",
        "<think>",     "</think>",     "[THINK]",        "[/THINK]",     "<|channel>", "<channel|>",
        "<|start|>",   "<|channel|>",  "<|constrain|>",  "<|message|>",  "<|end|>",    NULL,
    };
    return markers + (has_tools ? 0 : OF_CALLS);
}

static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

void chat_answer_begin(chat_answer *a, gguf_str prompt, jinja_list tools) {
    *a = (chat_answer){ .calls = { tools } };
    while (prompt.size && is_space(prompt.data[prompt.size - 1])) prompt.size--;
    for (size_t i = 0; i < GGUF_COUNT_OF(thoughts); i++) {
        gguf_str opener = gguf_str_of(thoughts[i].opener);
        if (prompt.size >= opener.size &&
            memcmp(prompt.data + prompt.size - opener.size, opener.data, opener.size) == 0)
            a->closer = thoughts[i].closer;
    }
}

void chat_answer_free(chat_answer *a) {
    gguf_buffer_free(&a->reasoning);
    gguf_buffer_free(&a->content);
    gguf_buffer_free(&a->arguments);
    chat_calls_free(&a->calls);
}

typedef struct {
    chat_answer *a;
    gguf_str text;
    bool is_whole;
} reading;

typedef enum { ABSENT, UNDECIDED, PRESENT } presence;

/* Of any of the markers, at `scanned`. */
static presence look_for(const reading *r, const char *const *markers) {
    presence found = ABSENT;
    for (size_t left = r->text.size - r->a->scanned; *markers; markers++) {
        size_t size = strlen(*markers);
        if (memcmp(r->text.data + r->a->scanned, *markers, GGUF_MIN(size, left)) != 0) continue;
        if (size <= left) return PRESENT;
        if (!r->is_whole) found = UNDECIDED;
    }
    return found;
}

static presence look_for_one(const reading *r, const char *marker) {
    return look_for(r, (const char *[]){ marker, NULL });
}

/* Moves `scanned` on to the first of the markers, and returns whether one is there. */
static bool scan_to(const reading *r, const char *const *markers) {
    chat_answer *a = r->a;
    for (; a->scanned < r->text.size; a->scanned++) {
        presence found = look_for(r, markers);
        if (found != ABSENT) return found == PRESENT;
        if (!is_space(r->text.data[a->scanned])) a->solid = a->scanned + 1;
    }
    return false;
}

/* Returns whether anything follows them. */
static bool scan_spaces(const reading *r) {
    while (r->a->scanned < r->text.size && is_space(r->text.data[r->a->scanned])) r->a->scanned++;
    return r->a->scanned < r->text.size;
}

static void take_to(const reading *r, size_t end, gguf_buffer *out) {
    if (end <= r->a->taken) return;
    gguf_buffer_append(out, r->text.data + r->a->taken, end - r->a->taken);
    r->a->taken = end;
}

/* Drops all that has been scanned, and so many bytes more. */
static void pass_over(chat_answer *a, size_t size) { a->taken = a->solid = a->scanned += size; }

/* Takes the text before `closer`, without the spaces around it. Returns whether it has passed the closer. */
static bool take_section(const reading *r, const char *closer, gguf_buffer *out) {
    if (!out->size && r->a->taken == r->a->scanned) {
        scan_spaces(r);
        pass_over(r->a, 0);
    }
    bool is_closed = scan_to(r, (const char *[]){ closer, NULL });
    take_to(r, r->a->solid, out);
    if (is_closed) pass_over(r->a, strlen(closer));
    return is_closed;
}

/* Each of the functions for a state returns the next, or its own to wait for more text. */

static chat_answer_state begin_content(const reading *r) {
    bool may_call = r->a->calls.tools.count && r->a->scanned < r->text.size;
    return may_call && r->text.data[r->a->scanned] == '{' ? CHAT_IN_CALLS : CHAT_IN_CONTENT;
}

static chat_answer_state read_start(const reading *r) {
    scan_spaces(r);
    presence header = look_for(r, header_starts);
    bool is_undecided = header == UNDECIDED;
    if (header == PRESENT) return CHAT_IN_HEADER;
    for (size_t i = 0; i < GGUF_COUNT_OF(thoughts); i++) {
        presence found = look_for_one(r, thoughts[i].opener);
        is_undecided |= found == UNDECIDED;
        if (found != PRESENT) continue;
        r->a->closer = thoughts[i].closer;
        pass_over(r->a, strlen(thoughts[i].opener));
        return CHAT_IN_THOUGHT;
    }
    if (is_undecided) return CHAT_AT_START;
    if (r->a->closer) pass_over(r->a, 0);
    return r->a->closer ? CHAT_IN_THOUGHT : begin_content(r);
}

static chat_answer_state read_thought(const reading *r) {
    return take_section(r, r->a->closer, &r->a->reasoning) ? CHAT_AFTER_THOUGHT : CHAT_IN_THOUGHT;
}

static chat_answer_state read_after_thought(const reading *r) {
    bool has_more = scan_spaces(r);
    pass_over(r->a, 0);
    return has_more ? begin_content(r) : CHAT_AFTER_THOUGHT;
}

/* Spaces are held back, since a call may follow them. */
static chat_answer_state read_content(const reading *r) {
    chat_answer *a = r->a;
    bool may_call = a->calls.tools.count > 0, calls = may_call && scan_to(r, chat_call_openers);
    take_to(r, calls || (may_call && !r->is_whole) ? a->solid : r->text.size, &a->content);
    return calls ? CHAT_IN_CALLS : CHAT_IN_CONTENT;
}

/* What turns out to be no call is content. Each try may read to the end, so only a few may fail. */
static chat_answer_state read_calls(const reading *r) {
    enum { MOST_FAILURES = 8 };
    chat_answer *a = r->a;
    if (!r->is_whole) return CHAT_IN_CALLS;
    for (size_t failures = 0; failures < MOST_FAILURES && a->scanned < r->text.size;) {
        size_t size =
            chat_calls_read(&a->calls, (gguf_str){ r->text.data + a->scanned, r->text.size - a->scanned });
        if (size) {
            take_to(r, a->solid, &a->content);
            a->scanned += size;
            scan_spaces(r);
            pass_over(a, 0);
            if (begin_content(r) == CHAT_IN_CALLS) continue;
        } else {
            failures++;
            a->solid = ++a->scanned;
        }
        scan_to(r, chat_call_openers);
    }
    take_to(r, r->text.size, &a->content);
    return CHAT_IN_CALLS;
}

/* The offset after `word` in the header, or 0. */
static size_t find_in_header(const reading *r, const char *word) {
    for (size_t at = r->a->taken, size = strlen(word); at + size <= r->a->scanned; at++)
        if (memcmp(r->text.data + at, word, size) == 0) return at + size;
    return 0;
}

static chat_answer_state read_header(const reading *r) {
    static const char end[] = "<|message|>";
    chat_answer *a = r->a;
    if (!scan_to(r, (const char *[]){ end, NULL })) return CHAT_IN_HEADER;
    a->is_analysis = find_in_header(r, "<|channel|>analysis") > 0;
    a->name_at = a->calls.tools.count ? find_in_header(r, RECIPIENT) : 0;
    const char *name = r->text.data + a->name_at;
    for (a->name_size = 0; a->name_at && name[a->name_size] != '<' && !is_space(name[a->name_size]);)
        a->name_size++;
    pass_over(a, strlen(end));
    return CHAT_IN_MESSAGE;
}

static chat_answer_state read_message(const reading *r) {
    chat_answer *a = r->a;
    gguf_buffer *out = a->name_at ? &a->arguments : a->is_analysis ? &a->reasoning : &a->content;
    if (!take_section(r, "<|end|>", out) && !r->is_whole) return CHAT_IN_MESSAGE;
    gguf_str arguments = { a->arguments.data, a->arguments.size };
    if (arguments.size &&
        !chat_calls_add(&a->calls, (gguf_str){ r->text.data + a->name_at, a->name_size }, arguments))
        gguf_buffer_append(&a->content, arguments.data, arguments.size);
    a->arguments.size = 0;
    return CHAT_IN_HEADER;
}

bool chat_answer_read(chat_answer *a, gguf_str text, bool is_whole, gguf_error *err) {
    static chat_answer_state (*const readers[])(const reading *) = {
        [CHAT_AT_START] = read_start,
        [CHAT_IN_THOUGHT] = read_thought,
        [CHAT_AFTER_THOUGHT] = read_after_thought,
        [CHAT_IN_CONTENT] = read_content,
        [CHAT_IN_CALLS] = read_calls,
        [CHAT_IN_HEADER] = read_header,
        [CHAT_IN_MESSAGE] = read_message,
    };
    reading r = { a, text, is_whole };
    for (chat_answer_state next; (next = readers[a->state](&r)) != a->state;) a->state = next;
    return gguf_buffer_finish(&a->reasoning, err) && gguf_buffer_finish(&a->content, err) &&
           gguf_buffer_finish(&a->arguments, err) && (!a->calls.failed || gguf_fail_memory(err));
}
