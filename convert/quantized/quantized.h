/* Checkpoints whose weights are quantized, as stores of plain weights. */
#ifndef CONVERT_QUANTIZED_QUANTIZED_H
#define CONVERT_QUANTIZED_QUANTIZED_H

#include "convert/json.h"
#include "convert/store/store.h"

typedef struct {
    const cJSON *settings;                 /* NULL if the checkpoint has none. */
    const struct quantized_method *method; /* Set by hf_dequantize(), if there is something to decode. */
    const char *path, *field; /* Where the settings stand. `field` is NULL if they are a whole file. */
    char *own_path;           /* With own_json, set if the settings are in a file of their own. */
    cJSON *own_json;
} hf_quantization;

/* Finds the settings. `config` must outlive the result, which is closed even after a failure. */
bool hf_quantization_open(hf_quantization *out, const char *folder, const cJSON *config,
                          const char *config_path, gguf_env *env, gguf_error *err);
void hf_quantization_close(hf_quantization *quantization);

/* Takes ownership of `stored`, and returns a store in which each module has one plain tensor in place of its
 * codes and scales. That is F32 if `unrounded`, or if a block type can hold it exactly; otherwise it has the
 * type of the checkpoint's other weights. MXFP4 stays MXFP4. A method that cannot be read is refused
 * by name. */
hf_store *hf_dequantize(hf_store *stored, hf_quantization *quantization, bool unrounded, const gguf_env *env,
                        gguf_error *err);

/* The 16 bytes of codes of one of GGUF's MXFP4 blocks, in a checkpoint's order. */
void hf_mxfp4_codes_of(const uint8_t *block, uint8_t *codes);

#endif
