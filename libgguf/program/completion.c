/* Completion scripts for bash and zsh. */
#include "libgguf/program/manual.h"
#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

static bool takes_path(const cli_option *option) {
    static const char *const endings[] = { "FILE", "DIR", "PATH", "OUT", "MODEL", "TEXT", "IMATRIX", "PLAN" };
    for (size_t i = 0; option->value && i < GGUF_COUNT_OF(endings); i++)
        if (gguf_ends_with(option->value, endings[i])) return true;
    return false;
}

/* Prints a list of names or of choices with another separator. */
static void print_list(const char *list, char separator) {
    for (; *list; list++)
        if (*list != ' ') putchar(*list == ',' || *list == '|' ? separator : *list);
}

/* Where the function offers nothing, bash offers files, unless that is turned off. It cuts words at "=". */
void cli_print_bash_completion(const cli_manual *manual) {
    printf("_%s() {\n"
           "    local word=$2 option=$3 words=\n"
           "    [[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}\n"
           "    case $option in\n",
           manual->name);
    const cli_option *option;
    for (size_t i = 0; (option = cli_manual_option(manual, i)); i++) {
        if (!option->value) continue;
        fputs("    ", stdout);
        print_list(option->names, '|');
        if (cli_has_choices(option)) {
            fputs(") words='", stdout);
            print_list(option->value, ' ');
            puts("' ;;");
        } else {
            puts(takes_path(option) ? ") ;;" : ") compopt +o default 2>/dev/null ;;");
        }
    }
    fputs("    *) [[ $word != -* ]] || words='", stdout);
    for (size_t i = 0; (option = cli_manual_option(manual, i)); i++) {
        if (i) putchar(' ');
        print_list(option->names, ' ');
    }
    printf("' ;;\n"
           "    esac\n"
           "    COMPREPLY=($(compgen -W \"$words\" -- \"$word\"))\n"
           "}\n"
           "complete -o default -F _%s %s\n",
           manual->name, manual->name);
}

/* Inside single quotes, and inside a specification of _arguments. */
static void print_zsh_text(const char *text) {
    for (; *text; text++) {
        if (*text == '\'') fputs("'\\'", stdout);
        if (strchr("[]:\\", *text)) putchar('\\');
        putchar(*text);
    }
}

static void print_zsh_option(const cli_option *option, gguf_str name) {
    printf("    '%s%.*s%s[", option->kind == CLI_LIST ? "*" : "", (int)name.size, name.data,
           option->value ? "=" : "");
    print_zsh_text(option->help);
    putchar(']');
    if (option->value) {
        putchar(':');
        print_zsh_text(option->value);
        fputs(cli_has_choices(option) ? ":(" : takes_path(option) ? ":_files" : ": ", stdout);
    }
    if (option->value && cli_has_choices(option)) {
        print_list(option->value, ' ');
        putchar(')');
    }
    puts("' \\");
}

void cli_print_zsh_completion(const cli_manual *manual) {
    printf("#compdef %s\n_arguments -S \\\n", manual->name);
    const cli_option *option;
    for (size_t i = 0; (option = cli_manual_option(manual, i)); i++) {
        for (const char *name = option->names; *name; name += strspn(name, ", ")) {
            size_t length = strcspn(name, ", ");
            print_zsh_option(option, (gguf_str){ name, length });
            name += length;
        }
    }
    puts("    '*:file:_files'");
}
