/* A family is a model_type of transformers, as data: how its config.json becomes the keys of an architecture.
 * Every list ends with an entry of zeros. */
#ifndef CONVERT_HF_FAMILY_H
#define CONVERT_HF_FAMILY_H

#include "libgguf/arch/arch.h"

/* A field of config.json that becomes a key. */
typedef struct {
    const char *name;
    const char *key; /* Without the architecture's prefix. */
    gguf_kind kind;  /* U32 or F32. */
    /* If the field is null, or absent with no default, it is `times` the key `of`, over the key `per` if
     * there is one. Those keys come earlier in the list. */
    uint32_t times;
    const char *of, *per;
    const char *alias; /* Another name, which wins where both are given. */
} hf_field;

/* What the family's config class gives a field that is absent. Flags default to false. */
typedef struct {
    const char *name;
    double value;
} hf_default;

/* A field that no key carries, because the architecture fixes it. It may always be absent. */
typedef struct {
    const char *name;
    const char *fixed;    /* What the architecture does, to follow "GGUF's llama". */
    const char *exact[6]; /* The values, in JSON, that mean just that. */
    const char *close[3]; /* Those that differ so little that a note will do. */
} hf_rule;

/* A flag that says whether the roles from `first` to `last` have their optional biases. */
typedef struct {
    const char *name;
    gguf_role first, last;
} hf_bias_flag;

typedef struct {
    const char *model_type;
    const char *arch;
    const char *classes[4]; /* In "architectures": the language model, and its body alone. */
    const hf_field *fields;
    const hf_default *defaults;
    const hf_rule *rules;
    hf_bias_flag bias_flags[3];
    const char *buffers[3];     /* The endings of saved tensors that are not weights. */
    const char *ignored_window; /* The field of a sliding window that the architecture lacks. */
} hf_family;

extern const hf_family hf_families[];
/* Rules that hold for every family. */
extern const hf_rule hf_common_rules[];

#endif
