/* The files of an output folder, which get their names together. */
#ifndef CONVERT_EXPORT_FOLDER_H
#define CONVERT_EXPORT_FOLDER_H

#include "libgguf/support/outfile.h"
#include "libgguf/support/str.h"

/* Start from { env }, and close even after a failure. */
typedef struct {
    gguf_env *env;
    const char *path;       /* Where its files go until the commit. */
    gguf_outfile **entries; /* The newest first, so a folder follows what it holds. */
    size_t count, capacity;
    size_t files;
    uint64_t bytes;
} export_folder;

bool export_folder_open(export_folder *folder, const char *path, gguf_error *err);
/* A file of that size, which the folder owns. */
gguf_outfile *export_folder_add(export_folder *folder, const char *name, uint64_t size, gguf_error *err);
bool export_folder_put(export_folder *folder, const char *name, gguf_str content, gguf_error *err);
/* Copies a checkpoint's tokenizer and other settings: all but its weights, config.json and its card. */
bool export_folder_copy_settings(export_folder *folder, const char *checkpoint, gguf_error *err);
bool export_folder_commit(export_folder *folder, gguf_error *err);
void export_folder_close(export_folder *folder);

#endif
