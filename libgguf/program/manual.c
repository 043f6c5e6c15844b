#include "libgguf/program/manual.h"

#include <ctype.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"
#include "libgguf/version.h"

const cli_option *cli_manual_option(const cli_manual *manual, size_t index) {
    for (size_t i = 0; i < manual->table_count; index -= manual->tables[i++].count)
        if (index < manual->tables[i].count) return &manual->tables[i].options[index];
    return NULL;
}

static void print_option(const cli_option *option) {
    enum { HELP_COLUMN = 30, LINE_WIDTH = 100 };
    int column =
        printf("  %s%s%s", option->names, option->value ? " " : "", option->value ? option->value : "");
    if (column > HELP_COLUMN - 2) column = LINE_WIDTH;
    for (const char *word = option->help; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (column + 1 + length > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", GGUF_MAX(HELP_COLUMN - column, 1), "", length, word);
        word += length;
    }
    putchar('\n');
}

void cli_print_help(const cli_manual *manual) {
    printf("Usage: %s %s\n\n%s\n\nOptions:\n", manual->name, manual->usage, manual->summary);
    const cli_option *option;
    for (size_t i = 0; (option = cli_manual_option(manual, i)); i++) print_option(option);
    printf("\nExamples:\n%s\n", manual->examples);
}

/* Escapes what roff would obey, and what it would typeset so that it cannot be pasted into a shell. */
static void print_roff(const char *before, gguf_str text, const char *after) {
    fputs(before, stdout);
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        switch (c) {
        case '\\': fputs("\\e", stdout); break;
        case '-': fputs("\\-", stdout); break;
        case '\'': fputs("\\(aq", stdout); break;
        case '`': fputs("\\(ga", stdout); break;
        case '^': fputs("\\(ha", stdout); break;
        case '~': fputs("\\(ti", stdout); break;
        case '.': fputs(i && text.data[i - 1] != '\n' ? "." : "\\&.", stdout); break;
        default: putchar(c);
        }
    }
    fputs(after, stdout);
}

/* The summary's first clause, as whatis shows it. */
static void print_man_name(const cli_manual *manual) {
    const char *end = manual->summary + 1;
    while (*end && !(strchr(".:", *end) && (!end[1] || isspace((unsigned char)end[1])))) end++;
    print_roff(".SH NAME\n", gguf_str_of(manual->name), " \\- ");
    putchar(tolower((unsigned char)manual->summary[0]));
    print_roff("", (gguf_str){ manual->summary + 1, (size_t)(end - manual->summary - 1) }, "\n");
}

void cli_print_man_page(const cli_manual *manual) {
    fputs(".TH ", stdout);
    for (const char *at = manual->name; *at; at++) putchar(toupper((unsigned char)*at));
    puts(" 1 \"\" \"ggufkit " GGUFKIT_VERSION "\" \"User Commands\"\n.nh\n.ad l");
    print_man_name(manual);
    print_roff(".SH SYNOPSIS\n.B ", gguf_str_of(manual->name), "\n");
    print_roff("", gguf_str_of(manual->usage), "\n");
    print_roff(".SH DESCRIPTION\n", gguf_str_of(manual->summary), "\n.SH OPTIONS\n");
    const cli_option *option;
    for (size_t i = 0; (option = cli_manual_option(manual, i)); i++) {
        print_roff(".TP\n\\fB", gguf_str_of(option->names), "\\fR");
        if (option->value) print_roff(" \\fI", gguf_str_of(option->value), "\\fR");
        print_roff("\n", gguf_str_of(option->help), "\n");
    }
    puts(".SH EXIT STATUS\n"
         ".TP\n.B 0\nThe job is done.\n"
         ".TP\n.B 1\nA comparison or a check found something.\n"
         ".TP\n.B 2\nThe job could not be done. No output is left.");
    print_roff(".SH EXAMPLES\n.nf\n", gguf_str_of(manual->examples), "\n.fi\n");
    puts(".SH SEE ALSO\nThe manual, which is installed in\n.IR share/doc/ggufkit .");
}
