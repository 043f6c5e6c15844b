#include "run/text/jinja/sort.h"

/* A merge sort: qsort() is not stable, and cannot pass on the context that a comparison may fail in. */
static void sort_indices(jinja *j, const jinja_value *keys, bool reverse, size_t *indices, size_t *spare,
                         size_t count) {
    if (count < 2 || !jinja_step(j, count)) return;
    size_t half = count / 2, left = 0, right = half, merged = 0;
    sort_indices(j, keys, reverse, indices, spare, half);
    sort_indices(j, keys, reverse, indices + half, spare, count - half);
    memcpy(spare, indices, half * sizeof *spare);
    while (left < half) {
        int order = right < count ? jinja_order(j, keys[indices[right]], keys[spare[left]]) : 0;
        indices[merged++] = (reverse ? order > 0 : order < 0) ? indices[right++] : spare[left++];
    }
}

jinja_list jinja_sort(jinja *j, jinja_list items, jinja_list keys, bool reverse) {
    jinja_list sorted = { 0 };
    size_t *indices = jinja_alloc(j, 2 * items.count, sizeof *indices);
    if (!indices) return sorted;
    for (size_t i = 0; i < items.count; i++) indices[i] = i;
    sort_indices(j, keys.items, reverse, indices, indices + items.count, items.count);
    for (size_t i = 0; i < items.count; i++) jinja_push(j, &sorted, items.items[indices[i]]);
    return sorted;
}
