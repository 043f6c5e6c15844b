#include "inspect/check/findings.h"

#include <stdarg.h>

#include "libgguf/support/show.h"

enum { KEPT_PER_KIND = 20 };

static const struct {
    const char *label, *json_label, *json_total;
} severities[INSPECT_SEVERITY_COUNT] = {
    [INSPECT_FAULT] = { "fault", "fault", "faults" },
    [INSPECT_WARNING] = { "warning", "warning", "warnings" },
    [INSPECT_UNCHECKED] = { "not checked", "unchecked", "unchecked" },
};

static bool is_one_too_many(inspect_findings *findings, inspect_severity severity, const char *format) {
    struct inspect_finding_kind *kind = findings->kinds[severity],
                                *last = kind + GGUF_COUNT_OF(findings->kinds[severity]) - 1;
    while (kind < last && kind->format && kind->format != format) kind++;
    kind->format = format;
    return ++kind->count > KEPT_PER_KIND;
}

static const char *keep(inspect_findings *findings, const char *text) {
    gguf_error ignored;
    if (!text || !*text) return NULL;
    const char *copy = gguf_arena_copy(&findings->arena, text, strlen(text), &ignored);
    findings->failed |= !copy;
    return copy;
}

void inspect_report(inspect_findings *findings, inspect_severity severity, inspect_place place,
                    const char *format, ...) {
    findings->totals[severity]++;
    if (is_one_too_many(findings, severity, format)) return;
    gguf_error ignored;
    char text[sizeof ignored.what];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    inspect_finding *items =
        gguf_grow(findings->items, &findings->capacity, findings->count + 1, sizeof *items, &ignored);
    findings->failed |= !items;
    if (!items) return;
    findings->items = items;
    place = (inspect_place){ keep(findings, place.file), keep(findings, place.key),
                             keep(findings, place.tensor) };
    items[findings->count++] = (inspect_finding){ severity, place, keep(findings, text) };
}

void inspect_findings_free(inspect_findings *findings) {
    free(findings->items);
    gguf_arena_free(&findings->arena);
}

static void print_field(FILE *stream, const char *before, const char *text) {
    if (!text) return;
    fputs(before, stream);
    show_escaped(stream, gguf_str_of(text));
}

void inspect_print_findings(FILE *stream, const inspect_findings *findings) {
    for (inspect_severity severity = 0; severity < INSPECT_SEVERITY_COUNT; severity++) {
        size_t left = findings->totals[severity];
        for (size_t i = 0; i < findings->count; i++) {
            const inspect_finding *finding = &findings->items[i];
            if (finding->severity != severity) continue;
            fputs(severities[severity].label, stream);
            print_field(stream, ": ", finding->place.file);
            print_field(stream, ": key ", finding->place.key);
            print_field(stream, ": tensor ", finding->place.tensor);
            print_field(stream, ": ", finding->text);
            fputc('\n', stream);
            left--;
        }
        if (left) fprintf(stream, "%s: %zu more like these\n", severities[severity].label, left);
    }
    size_t faults = findings->totals[INSPECT_FAULT];
    if (faults)
        fprintf(stream, "%zu fault%s: llama.cpp will refuse this file or misbehave\n", faults,
                faults == 1 ? "" : "s");
    else
        fprintf(stream, "no faults%s\n", findings->totals[INSPECT_UNCHECKED] ? " in what was checked" : "");
}

void inspect_json_findings(json_writer *json, const inspect_findings *findings, bool with_folders) {
    json_begin_object(json, "check");
    for (inspect_severity severity = 0; severity < INSPECT_SEVERITY_COUNT; severity++)
        json_put_uint(json, severities[severity].json_total, findings->totals[severity]);
    json_begin_array(json, "findings");
    for (size_t i = 0; i < findings->count; i++) {
        const inspect_finding *finding = &findings->items[i];
        json_begin_object(json, NULL);
        json_put_text(json, "severity", severities[finding->severity].json_label);
        const char *file = finding->place.file;
        if (file) json_put_text(json, "file", with_folders ? file : gguf_base_name(file));
        if (finding->place.key) json_put_text(json, "key", finding->place.key);
        if (finding->place.tensor) json_put_text(json, "tensor", finding->place.tensor);
        json_put_text(json, "message", finding->text);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}
