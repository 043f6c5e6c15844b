/* Copies what a model needs beside its weights, without local paths and no more readable than it was. */
#ifndef CONVERT_EXPORT_SETTINGS_H
#define CONVERT_EXPORT_SETTINGS_H

#include "convert/export/folder.h"

/* `kinds` are those of files.h. */
bool export_settings_copy(export_folder *folder, const char *checkpoint, unsigned kinds, gguf_error *err);
/* Writes `text`, a JSON object, in place of the checkpoint's file of that name, and copies the Python files
 * that its auto_map needs. */
bool export_settings_put(export_folder *folder, const char *checkpoint, const char *name, const char *text,
                         gguf_error *err);

#endif
