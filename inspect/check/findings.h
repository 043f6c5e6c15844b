/* What a check has found. */
#ifndef INSPECT_CHECK_FINDINGS_H
#define INSPECT_CHECK_FINDINGS_H

#include "libgguf/support/json_writer.h"
#include "libgguf/support/memory.h"

typedef enum {
    INSPECT_FAULT,     /* llama.cpp will refuse the file, or misbehave. */
    INSPECT_WARNING,   /* It may, depending on its version or the use. */
    INSPECT_UNCHECKED, /* We cannot tell. */
    INSPECT_SEVERITY_COUNT
} inspect_severity;

/* Where a finding is; NULL for what does not apply. */
typedef struct {
    const char *file, *key, *tensor;
} inspect_place;

typedef struct {
    inspect_severity severity;
    inspect_place place;
    const char *text; /* The cause, then the remedy. */
} inspect_finding;

/* Start from { 0 }. Only the first few findings of each kind are kept, but all are counted. */
typedef struct {
    inspect_finding *items;
    size_t count, capacity;
    size_t totals[INSPECT_SEVERITY_COUNT];
    gguf_arena arena;
    bool failed; /* Memory ran out. */
    struct inspect_finding_kind {
        const char *format;
        size_t count;
    } kinds[INSPECT_SEVERITY_COUNT][64];
} inspect_findings;

/* Findings with the same severity and `format` are of one kind. Copies everything. */
void inspect_report(inspect_findings *findings, inspect_severity severity, inspect_place place,
                    const char *format, ...) GGUF_PRINTF(4);
void inspect_findings_free(inspect_findings *findings);

#define INSPECT_NOWHERE ((inspect_place){ 0 })
#define INSPECT_IN_KEY(name) ((inspect_place){ .key = (name) })
#define INSPECT_IN_TENSOR(name) ((inspect_place){ .tensor = (name) })

/* The most severe first, then a verdict. */
void inspect_print_findings(FILE *stream, const inspect_findings *findings);
/* The member "check". */
void inspect_json_findings(json_writer *json, const inspect_findings *findings, bool with_folders);

#endif
