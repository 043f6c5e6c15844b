/* Weights that are stored as codes. Every scheme means
 *
 *   W[output, input] = scale * (code - zero)
 *
 * with a scale and a zero for each block of outputs and group of inputs. Only the packing differs. */
#ifndef CONVERT_QUANTIZED_GRID_H
#define CONVERT_QUANTIZED_GRID_H

#include "convert/store/overlay.h"
#include "convert/store/transposer.h"

/* Packed numbers are unsigned, and fill a run of I32 words from the lowest bit, with no gaps. */
typedef enum {
    GRID_UNPACKED,
    GRID_ALONG_INPUTS,
    GRID_ALONG_OUTPUTS,
    GRID_ALONG_OUTPUTS_EVEN_FIRST, /* A word holds outputs 0, 2, 4, 6, 1, 3, 5, 7. */
} grid_packing;

/* The codes, the scales or the zeros: a table with a row for each output, or block of them. */
typedef struct {
    const hf_tensor *tensor;
    grid_packing packing;
    bool is_transposed; /* It is stored with the outputs last. */
    bool is_less_one;   /* Packed numbers were stored minus one, as GPTQ v1's zero points are. */
    bool borrows;       /* The ones were subtracted from whole words, so a 0 borrowed from its neighbour. */
    float offset;       /* Is added to each number. Without a tensor, it stands for all of them. */
} grid_table;

enum { GRID_CODES, GRID_SCALES, GRID_ZEROS, GRID_TABLES };

typedef struct {
    hf_formula formula;
    const hf_store *store;
    hf_transposer *const *transposers; /* One for each kind of table. */
    hf_tensor weight;                  /* Its name, path and shape: outputs by inputs, maybe stacked. */
    grid_table tables[GRID_TABLES];
    unsigned bits; /* Per packed number. */
    uint64_t block_outputs, group_inputs;
    const hf_tensor *group_of_input; /* g_idx, or NULL if the groups are contiguous. */
} grid;

/* Whether the tables have the types and shapes that the rest calls for. No size may be 0. */
bool grid_check(const grid *g, gguf_error *err);
/* For `formula`. */
bool grid_compute(const hf_formula *formula, uint64_t first_row, size_t rows, void *out, gguf_error *err);

#endif
