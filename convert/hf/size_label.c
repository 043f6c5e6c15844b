#include "convert/hf/size_label.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "convert/hf/config.h"

#define DIGITS "0123456789"

static const char UNITS[] = "KMBT";

/* The number that a word such as "1.5B" or "8x7b" stands for, or 0. It ends at a dash. */
static double size_in(const char *word) {
    double times = 1;
    size_t length = strspn(word, DIGITS);
    if (length && word[length] == 'x') {
        times = (double)strtoul(word, NULL, 10);
        word += length + 1;
    }
    length = strspn(word, DIGITS ".");
    const char *unit = length && word[length] ? strchr(UNITS, toupper((unsigned char)word[length])) : NULL;
    if (!unit || (word[length + 1] && word[length + 1] != '-')) return 0;
    return times * strtod(word, NULL) * pow(1000, (double)(unit - UNITS + 1));
}

static void set_field(gguf_keys *keys, const char *key, const char *start, const char *end) {
    if (end > start)
        gguf_keys_set(keys, key, gguf_scalar(GGUF_KIND_STRING, &(gguf_str){ start, (size_t)(end - start) }));
}

/* A word that is far from the count is something else, such as the context in "Phi-3-mini-128k". */
static bool label_by_name(gguf_keys *keys, double parameters) {
    const char *name = gguf_keys_text(keys, "general.name", ""), *word = name;
    for (; !(size_in(word) > parameters / 2 && size_in(word) < parameters * 2); word++)
        if (!(word = strchr(word, '-'))) return false;
    const char *end = word + strcspn(word, "-");
    if (gguf_starts_with(end, "-A") && size_in(end + 2) > 0)
        end += 1 + strcspn(end + 1, "-"); /* The active parameters, as in "A3B". */
    char label[48];
    snprintf(label, sizeof label, "%.*s", (int)(end - word), word);
    for (char *c = label; *c; c++)
        if (strchr("kmbt", *c)) *c = (char)toupper((unsigned char)*c);
    set_field(keys, "general.basename", name, word - (word > name));
    gguf_keys_set_text(keys, "general.size_label", label);
    set_field(keys, "general.finetune", end + (*end == '-'), end + strlen(end));
    return true;
}

/* "135M", "7.2B", or with experts their number and the size of the model with one of them: "8x7.2B". */
static void label_by_count(gguf_keys *keys, double size, uint32_t experts) {
    size_t unit = 0;
    for (size /= 1000; size > 1000 && UNITS[unit + 1]; size /= 1000) unit++;
    char times[16] = "", label[48];
    if (experts) snprintf(times, sizeof times, "%" PRIu32 "x", experts);
    snprintf(label, sizeof label, "%s%.*f%c", times, size < 9.5, size, UNITS[unit]);
    gguf_keys_set_text(keys, "general.size_label", label);
}

void hf_label_size(gguf_source *source) {
    uint32_t experts = hf_imported_count(&source->keys, "expert_count");
    double all = 0, with_one_expert = 0;
    for (const gguf_tensor *t = source->tensors; t < source->tensors + source->tensor_count; t++) {
        double values = (double)gguf_tensor_values(t);
        all += values;
        with_one_expert += gguf_role_is_stacked(gguf_slot_of(t->name).role) ? values / experts : values;
    }
    if (!label_by_name(&source->keys, all)) label_by_count(&source->keys, with_one_expert, experts);
}
