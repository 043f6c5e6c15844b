#include "libgguf/program/options.h"

#include <errno.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/size.h"

/* Whether `word` is one of the entries of `list`, which any of `separators` divide. */
static bool is_listed(const char *list, const char *separators, const char *word, size_t length) {
    for (const char *at = list; *at; at += strspn(at, separators)) {
        size_t size = strcspn(at, separators);
        if (size == length && strncmp(at, word, length) == 0) return true;
        at += size;
    }
    return false;
}

static bool parse_shard(const char *text, gguf_shard *shard) {
    char *end;
    long number = strtol(text, &end, 10), count = *end == '/' ? strtol(end + 1, &end, 10) : 0;
    if (*end || number < 1 || number > count || count > GGUF_MAX_SHARDS) return false;
    *shard = (gguf_shard){ (uint32_t)number - 1, (uint32_t)count };
    return true;
}

static bool store_number(const cli_option *option, const char *text, void *field, gguf_error *err) {
    char *end;
    errno = 0;
    bool whole = option->kind == CLI_INTEGER;
    int64_t integer = whole ? strtoll(text, &end, 10) : 0;
    double number = whole ? (double)integer : strtod(text, &end);
    if (end == text || *end || errno || !(number >= option->min && number <= option->max))
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "%s takes a %s from %.15g to %.15g, not \"%s\"",
                         option->names, whole ? "whole number" : "number", option->min, option->max, text);
    if (whole)
        *(int64_t *)field = integer;
    else
        *(double *)field = number;
    return true;
}

bool cli_has_choices(const cli_option *option) {
    return option->kind == CLI_TEXT && strchr(option->value, '|');
}

bool cli_store(const cli_option *option, const char *text, void *values, gguf_error *err) {
    void *field = (char *)values + option->offset;
    switch (option->kind) {
    case CLI_FLAG: *(bool *)field = true; return true;
    case CLI_TEXT:
        *(const char **)field = text;
        return !cli_has_choices(option) || is_listed(option->value, "|", text, strlen(text)) ||
               gguf_fail(err, GGUF_ERR_ARGUMENT, "%s takes one of %s, not \"%s\"", option->names,
                         option->value, text);
    case CLI_LIST: return gguf_strings_add(field, text, err);
    case CLI_SIZE:
    case CLI_LIMIT:
        return gguf_parse_size(text, option->kind == CLI_LIMIT, field) ||
               gguf_fail(err, GGUF_ERR_ARGUMENT, "%s takes a size such as 500M, 2G or 4GiB, not \"%s\"",
                         option->names, text);
    case CLI_SHARD:
        return parse_shard(text, field) ||
               gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "%s takes K/N, with K from 1 to N and N up to %d, not \"%s\"", option->names,
                         GGUF_MAX_SHARDS, text);
    default: return store_number(option, text, field, err);
    }
}

static const cli_option *find_option(const cli_table *tables, size_t table_count, const char *name,
                                     size_t length, void **values) {
    for (const cli_table *table = tables; table < tables + table_count; table++) {
        *values = table->values;
        for (size_t i = 0; i < table->count; i++)
            if (is_listed(table->options[i].names, ", ", name, length)) return &table->options[i];
    }
    return NULL;
}

/* Choices match in any case: "--outtype F16" is f16. */
static void fold_choice(const cli_option *option, char *text) {
    if (!cli_has_choices(option)) return;
    for (; *text; text++)
        if (*text >= 'A' && *text <= 'Z') *text = (char)(*text | 0x20);
}

bool cli_parse(const cli_table *tables, size_t table_count, int argc, char **argv, gguf_strings *positional,
               gguf_error *err) {
    bool options_ended = false;
    for (int i = 1; i < argc; i++) {
        char *word = argv[i];
        if (options_ended || word[0] != '-' || !word[1]) {
            if (!gguf_strings_add(positional, word, err)) return false;
            continue;
        }
        if ((options_ended = strcmp(word, "--") == 0)) continue;

        int length = (int)strcspn(word, "=");
        void *values;
        const cli_option *option = find_option(tables, table_count, word, (size_t)length, &values);
        if (!option)
            return gguf_fail(err, GGUF_ERR_ARGUMENT, "unknown option %.*s; see --help", length, word);
        char *value = word[length] ? word + length + 1 : NULL;
        if (option->kind == CLI_FLAG && value)
            return gguf_fail(err, GGUF_ERR_ARGUMENT, "%.*s takes no value", length, word);
        if (option->kind != CLI_FLAG && !value) {
            if (++i == argc)
                return gguf_fail(err, GGUF_ERR_ARGUMENT, "%s needs a value: %s", word, option->value);
            value = argv[i];
        }
        if (value) fold_choice(option, value);
        if (!cli_store(option, value ? value : "", values, err)) return false;
    }
    return true;
}

void cli_free_lists(const cli_table *table) {
    for (size_t i = 0; i < table->count; i++)
        if (table->options[i].kind == CLI_LIST)
            free(((gguf_strings *)(void *)((char *)table->values + table->options[i].offset))->items);
}
