#include "run/text/tokenizer/token_list.h"

bool token_list_append(token_list *list, int32_t id, gguf_error *err) {
    if (list->count == list->capacity) {
        int32_t *ids = gguf_grow(list->ids, &list->capacity, list->count + 1, sizeof id, err);
        if (!ids) return false;
        list->ids = ids;
    }
    list->ids[list->count++] = id;
    return true;
}
