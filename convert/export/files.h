/* The names of the files that make up a checkpoint. Any other file in its folder is left alone. */
#ifndef CONVERT_EXPORT_FILES_H
#define CONVERT_EXPORT_FILES_H

#include "libgguf/error.h"

enum {
    EXPORT_TOKENIZER = 1, /* It comes from an adapter that has a tokenizer. */
    EXPORT_SETTING = 2,   /* It is any other file to copy. */
    EXPORT_WEIGHTS = 4, /* It holds the model's weights or describes their storage, so it is never copied. */
    EXPORT_HAS_PATHS = 8, /* It is a JSON object in which libraries leave local paths. */
    EXPORT_FOLDER = 16,
};

typedef struct {
    const char *path;
    const char *name; /* Within the checkpoint's folder: "1_Pooling/config.json". */
    unsigned kind;
} export_file;

typedef bool export_visitor(void *context, const export_file *file, gguf_error *err);

/* Visits those of the kinds in `wanted`, in order of their names, and a subfolder just before what it holds.
 * A subfolder that is a link is entered only if `follows_links`. config.json is not among them. */
bool export_files_visit(const char *folder, unsigned wanted, bool follows_links, export_visitor *visit,
                        void *context, gguf_error *err);

#endif
