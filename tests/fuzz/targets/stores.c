/* The files that hold a checkpoint's tensors. */
#include "convert/store/safetensors.h"
#include "convert/torch/torch.h"
#include "tests/fuzz/fuzz.h"

enum { PIECE_VALUES = 256 }; /* Whole bytes of any type. */

static bool read_piece(const hf_store *store, const hf_tensor *tensor, uint64_t first, gguf_error *err) {
    size_t count = (size_t)GGUF_MIN(hf_tensor_values(tensor) - first, PIECE_VALUES);
    bool as_floats = tensor->element->number != HF_OTHER;
    void *out =
        gguf_alloc(1, as_floats ? count * sizeof(float) : (size_t)hf_tensor_bytes(tensor, count), err);
    bool ok = out && (as_floats ? hf_store_read_floats(store, tensor, first, count, out, err)
                                : store->ops->read(store, tensor, first, count, out, err));
    free(out);
    return ok;
}

/* A view may repeat one value 2^48 times, so only the two ends of each tensor are read. */
static bool read_ends(const hf_store *store, gguf_error *err) {
    for (size_t i = 0; i < store->count; i++) {
        const hf_tensor *tensor = &store->tensors[i];
        FUZZ_REQUIRE(hf_store_find(store, tensor->name) == tensor && hf_tensor_is_possible(tensor));
        uint64_t values = hf_tensor_values(tensor), last = (values - 1) / PIECE_VALUES * PIECE_VALUES;
        if (values && (!read_piece(store, tensor, 0, err) || (last && !read_piece(store, tensor, last, err))))
            return false;
    }
    return true;
}

bool fuzz_safetensors(gguf_str input, gguf_env *env, gguf_error *err) {
    hf_store *store = safetensors_create(err);
    bool ok = store && safetensors_add_file(store, fuzz_file("input", input), env, err);
    FUZZ_REQUIRE(!ok || read_ends(store, err));
    hf_store_close(store);
    return ok;
}

/* A record is checked when it is first read, so here reading may fail. */
bool fuzz_torch(gguf_str input, gguf_env *env, gguf_error *err) {
    hf_store *store = torch_create(err);
    bool ok = store && torch_add_file(store, fuzz_file("input", input), env, err) && read_ends(store, err);
    hf_store_close(store);
    return ok;
}
