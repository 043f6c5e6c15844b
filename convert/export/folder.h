/* The files of an output folder, which get their names together, and take the place of an earlier model's. */
#ifndef CONVERT_EXPORT_FOLDER_H
#define CONVERT_EXPORT_FOLDER_H

#include "libgguf/support/memory.h"
#include "libgguf/support/outfile.h"
#include "libgguf/support/str.h"

enum { EXPORT_ANY_ACCESS = 0666 };

/* Start from { env }, and close even after a failure. */
typedef struct {
    gguf_env *env;
    const char *path;       /* Where its files go until the commit. */
    bool is_old;            /* It was there before. */
    bool keeps_tokenizer;   /* The tokenizer that an old folder has fits the new model. */
    gguf_outfile **entries; /* The newest first, so a folder follows what it holds. */
    size_t count, capacity;
    gguf_strmap names; /* Of the entries. */
    gguf_arena memory;
    size_t files;
    uint64_t bytes;
} export_folder;

bool export_folder_open(export_folder *folder, const char *path, gguf_error *err);
bool export_folder_has(const export_folder *folder, const char *name);
/* A file of that size, with no permission beyond `access`, which the folder owns. Its name may be
 * SUBFOLDER/NAME. */
gguf_outfile *export_folder_add(export_folder *folder, const char *name, uint64_t size, mode_t access,
                                gguf_error *err);
bool export_folder_put(export_folder *folder, const char *name, gguf_str content, mode_t access,
                       gguf_error *err);
/* Then removes what is left of an earlier model, since loaders would mix it into the new one. */
bool export_folder_commit(export_folder *folder, gguf_error *err);
void export_folder_close(export_folder *folder);

#endif
