#include "run/score/parity/probes.h"

bool string_list_end(string_list *list, gguf_error *err) {
    size_t *ends = gguf_grow(list->ends, &list->capacity, list->count + 1, sizeof *ends, err);
    if (!ends) return false;
    list->ends = ends;
    ends[list->count++] = list->bytes.size;
    return gguf_buffer_finish(&list->bytes, err);
}

void string_list_free(string_list *list) {
    gguf_buffer_free(&list->bytes);
    free(list->ends);
}

static const char *const plain_texts[] = {
    "Hello, world!",
    " Hello World",
    "It's I'LL we're",
    "camelCase HTTPServer snake_case",
    "in 2048",
    "1234567 3.14159",
    "a  1",
    "1,000,000 v2 x86_64",
    "a  b   c",
    "end  ",
    "a\tb\t\tc",
    "a\nb\n\nc",
    "a.\r\n\r\nb",
    "if (x):\n    return a/b;\n",
    "$5 <=> ~/.a `b` #c ...",
    "<s>old</s>",
    "caf\u00e9 Stra\u00dfe \u00c9COLE",
    "cafe\u0301",
    "\ufb01 \uff21\uff11 x\u00b2 \u00bd",
    "a\u00a0b\u3000c\u200bd",
    "\u041f\u0440\u0438\u0432\u0435\u0442, \u043c\u0438\u0440",
    "\u039a\u03b1\u03bb\u03b7\u03bc\u03ad\u03c1\u03b1",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002abc",
    "\u3053\u3093\u306b\u3061\u306f\u30c6\u30b9\u30c8",
    "\uc548\ub155\ud558\uc138\uc694",
    "\u0645\u0631\u062d\u0628\u0627 \u0661\u0662\u0663",
    "\u0928\u092e\u0938\u094d\u0924\u0947 \u0926\u0941\u0928\u093f\u092f\u093e\u0964",
    "\u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35",
    "\U0001f600 \U0001f44d\U0001f3fd \u2764\ufe0f",
};

/* Pre-tokenizers differ in where they cut between these. */
static const char *const fragments[] = { "the", "The", "A",      "'s",     "'T",     "1",     "20", "000",
                                         " ",   "  ",  "\t",     "\n",     "\r",     ".",     "/",  "(",
                                         "$",   "_",   "\u00e9", "\u0301", "\u4e2d", "\u3002" };

static bool add(string_list *texts, const char *a, const char *b, const char *c, gguf_error *err) {
    gguf_buffer_printf(&texts->bytes, "%s%s%s", a, b, c);
    return string_list_end(texts, err);
}

/* A token may hold a part of a character, so the text is the first valid stretch of what they spell. */
static bool add_spelled(string_list *texts, const char *before, const tokenizer *tok, const int32_t *ids,
                        size_t count, const char *after, gguf_error *err) {
    gguf_buffer spelled = { 0 };
    for (size_t i = 0; i < count; i++) tokenizer_spell(tok, ids[i], &spelled);
    bool ok = gguf_buffer_finish(&spelled, err);
    size_t start = 0;
    while (ok && start < spelled.size && ((uint8_t)spelled.data[start] & 0xC0) == 0x80) start++;
    if (ok) spelled.data[start + gguf_utf8_valid_prefix(spelled.data + start, spelled.size - start)] = 0;
    ok = ok && add(texts, before, spelled.data + start, after, err);
    gguf_buffer_free(&spelled);
    return ok;
}

static bool add_tokens(string_list *texts, const tokenizer *tok, bool thorough, gguf_error *err) {
    bool ok = true;
    for (int32_t id = 0; ok && id < tokenizer_size(tok); id++) {
        if (tokenizer_is_added(tok, id))
            ok = add_spelled(texts, "a", tok, &id, 1, "b", err) &&
                 add_spelled(texts, "a ", tok, &id, 1, " b", err) &&
                 add_spelled(texts, "", tok, &id, 1, "\nb", err);
        else if (thorough)
            ok = add_spelled(texts, "", tok, &id, 1, "", err);
    }
    return ok;
}

/* The text is taken in short passages, so that one serves as an example. They overlap, so that every place
 * lies inside one. A long text is sampled evenly. */
static bool add_passages(string_list *texts, const tokenizer *tok, const run_chunks *chunks,
                         gguf_error *err) {
    enum { PASSAGE_TOKENS = 16, MAX_PASSAGES = 8192 };
    size_t total = chunks->count * chunks->length, step = GGUF_MAX(PASSAGE_TOKENS / 2, total / MAX_PASSAGES);
    for (size_t at = 0; at < total; at += step)
        if (!add_spelled(texts, "", tok, chunks->tokens + at, GGUF_MIN(PASSAGE_TOKENS, total - at), "", err))
            return false;
    return true;
}

bool parity_list_texts(string_list *texts, const tokenizer *tok, const run_chunks *chunks, bool thorough,
                       gguf_error *err) {
    for (size_t i = 0; i < GGUF_COUNT_OF(plain_texts); i++)
        if (!add(texts, plain_texts[i], "", "", err)) return false;
    if (!add_tokens(texts, tok, thorough, err) || !add_passages(texts, tok, chunks, err)) return false;
    size_t n = GGUF_COUNT_OF(fragments);
    for (size_t i = 0; thorough && i < n * n * n; i++)
        if (!add(texts, fragments[i / n / n], fragments[i / n % n], fragments[i % n], err)) return false;
    return true;
}

#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define SYSTEM MESSAGE("system", "Be brief.")
#define QUESTION MESSAGE("user", "What is 2 + 2?")
#define TURNS QUESTION "," MESSAGE("assistant", "It is 4.") "," MESSAGE("user", "And twice that?")
#define CHAT(messages, more) "{\"messages\": [" messages "], \"add_generation_prompt\": true" more "}"
#define THINKS(value) ", \"chat_template_kwargs\": {\"enable_thinking\": " value "}"
#define REASONED "{\"role\": \"assistant\", \"reasoning_content\": \"Add them.\", \"content\": \"It is 4.\"}"
#define TOOLS                                                                                                \
    ", \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"add\", \"description\": \"Adds.\", "  \
    "\"parameters\": {\"type\": \"object\", \"required\": [\"n\"], \"properties\": {\"n\": {\"type\": "      \
    "\"integer\", \"description\": \"A number.\"}}}}}]"
#define CALL                                                                                                 \
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"call12345\", \"type\": "       \
    "\"function\", \"function\": {\"name\": \"add\", \"arguments\": {\"n\": 2}}}]}"
#define RESULT "{\"role\": \"tool\", \"tool_call_id\": \"call12345\", \"name\": \"add\", \"content\": \"4\"}"

const parity_conversation parity_conversations[] = {
    { "a question", CHAT(QUESTION, "") },
    { "a system message", CHAT(SYSTEM "," QUESTION, "") },
    { "several turns", CHAT(TURNS, "") },
    { "a finished chat", "{\"messages\": [" QUESTION "," REASONED "], \"add_generation_prompt\": false}" },
    { "white space around messages", CHAT(MESSAGE("system", " A\\n") "," MESSAGE("user", " B\\n") "," MESSAGE(
                                              "assistant", " C\\n") "," QUESTION,
                                          "") },
    { "thinking turned on", CHAT(QUESTION "," REASONED "," QUESTION, THINKS("true")) },
    { "thinking turned off", CHAT(TURNS, THINKS("false")) },
    { "earlier thoughts",
      CHAT(QUESTION "," MESSAGE("assistant", "<think>Add them.</think>It is 4.") "," QUESTION, "") },
    { "content in parts",
      CHAT("{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"Hello\"}]}", "") },
    { "tools", CHAT(QUESTION, TOOLS) },
    { "a tool call and its result", CHAT(SYSTEM "," QUESTION "," CALL "," RESULT, TOOLS) },
    { "documents", CHAT(QUESTION, ", \"documents\": [{\"title\": \"Sums\", \"text\": \"2 + 2 = 4\"}]") },
    { NULL },
};
