/* Finds where the records of a JSON file start and end, so that each can be parsed alone. The file is an
 * array of them, or has one after another: each on a line, or spread over lines from a "{" that stands alone.
 */
#ifndef RUN_TEXT_DATA_RECORDS_H
#define RUN_TEXT_DATA_RECORDS_H

#include "run/text/data/stream.h"

/* Start from { stream, .line = 1 }. */
typedef struct {
    data_stream *stream;
    unsigned line;   /* Where the last record starts. */
    uint64_t number; /* Of the last record, from 1. */
    bool is_in_array;
    unsigned lines_inside;
} data_records;

/* `*record` lasts until the next call, and is empty at the end. A broken one is cut where that shows, and
 * left for the parser to refuse. */
bool data_records_next(data_records *records, gguf_str *record, gguf_error *err);

#endif
