/* Compiles each module on first use, and keeps the result in the user's cache. A file there is named by the
 * hash of the compiler and the source, and has the binary and then the binary's hash. Trouble with the cache
 * only costs a compilation. */
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "gpu/state.h"
#include "libgguf/support/outfile.h"

GGUF_EMBED_TEXT(gpu_dialect_source, "gpu/dialect.cl");
GGUF_EMBED_TEXT(gpu_scalars_source, "quant/compute/scalars.h");

#define MOST_BINARY_BYTES (256 * GGUF_MIB)

static char *cache_path(const gpu_driver *driver, const gguf_buffer *source) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_cache = cache && *cache == '/';
    if (!has_cache && !(home && *home)) return NULL;
    XXH128_hash_t key = XXH3_128bits_withSeed(source->data, source->size,
                                              XXH3_64bits(driver->compiler, strlen(driver->compiler)));
    return gguf_format(&(gguf_error){ 0 }, "%s%s/ggufkit/kernels/%016" PRIx64 "%016" PRIx64,
                       has_cache ? cache : home, has_cache ? "" : "/.cache", key.high64, key.low64);
}

static gpu_program *load_cached(gpu_driver *driver, const char *path) {
    gguf_env env = { 0 };
    gguf_buffer file = { 0 };
    gpu_program *program = NULL;
    if (gguf_read_whole(path, MOST_BINARY_BYTES, &file, &env, &(gguf_error){ 0 }) &&
        file.size > sizeof(uint64_t)) {
        size_t size = file.size - sizeof(uint64_t);
        uint64_t hash = XXH3_64bits(file.data, size);
        if (memcmp(&hash, file.data + size, sizeof hash) == 0)
            program = driver->load(driver, file.data, size);
    }
    gguf_buffer_free(&file);
    gguf_env_release(&env);
    return program;
}

static void store(char *path, gguf_buffer *binary) {
    uint64_t hash = XXH3_64bits(binary->data, binary->size);
    gguf_buffer_append(binary, &hash, sizeof hash);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    gguf_error ignored;
    gguf_env env = { .force = true };
    gguf_outfile *file = binary->failed ? NULL : gguf_outfile_open(path, &env, &ignored);
    if (file && gguf_outfile_write(file, 0, binary->data, binary->size, &ignored))
        gguf_outfile_commit(&file, 1, &ignored);
    gguf_outfile_close(file);
}

static gpu_program *load_or_compile(gpu_driver *driver, const gguf_buffer *source) {
    char *path = cache_path(driver, source);
    gguf_buffer binary = { 0 };
    gpu_program *program = path ? load_cached(driver, path) : NULL;
    if (!program) program = driver->compile(driver, source->data, &binary);
    if (program && path && binary.size) store(path, &binary);
    gguf_buffer_free(&binary);
    free(path);
    return program;
}

static gpu_program *build(gguf_gpu *gpu, const gpu_module *module) {
    gguf_buffer source = { 0 };
    gguf_buffer_printf(&source, "%s%s", gpu_dialect_source, gpu_scalars_source);
    for (size_t i = 0; i < GGUF_COUNT_OF(module->parts) && module->parts[i]; i++)
        gguf_buffer_printf(&source, "\n#line 1 \"%s.%zu\"\n%s", module->name, i, module->parts[i]);
    gpu_program *program =
        gguf_buffer_finish(&source, &gpu->error) ? load_or_compile(gpu->driver, &source) : NULL;
    gguf_buffer_free(&source);
    /* Then the driver's message is the compiler's log. */
    if (!program && !gpu_has_failed(gpu) && gpu->driver->error.status == GGUF_ERR_UNSUPPORTED)
        gguf_error_set(&gpu->error, GGUF_ERR_UNSUPPORTED,
                       "the kernels '%s' do not compile for the GPU; " GPU_COMPILER_REMEDY
                       ". The compiler says: %s",
                       module->name, gpu->driver->error.what);
    gpu_ok(gpu, program);
    return program;
}

gpu_kernel *gpu_find_kernel(gguf_gpu *gpu, const gpu_module *module, const char *name) {
    char key[256];
    snprintf(key, sizeof key, "%s/%s", module->name, name);
    void **kernel = gpu_registry_at(&gpu->kernels, key, &gpu->error);
    if (!kernel || *kernel) return kernel ? *kernel : NULL;
    gpu_profile_begin(gpu);
    void **program = gpu_registry_at(&gpu->programs, module->name, &gpu->error);
    if (program && !*program) *program = build(gpu, module);
    if (program && *program) {
        *kernel = gpu->driver->find_kernel(gpu->driver, *program, name);
        if (!gpu_ok(gpu, *kernel)) gpu_name_kernel(gpu, name);
    }
    gpu_profile_end(gpu, "(compile %s)", module->name);
    return *kernel;
}

void gpu_name_kernel(gguf_gpu *gpu, const char *name) {
    gguf_error cause = gpu->error;
    gguf_error_set(&gpu->error, cause.status, "in the kernel '%s', %s", name, cause.what);
}

void gpu_modules_free(gguf_gpu *gpu) {
    for (size_t i = 0; i < gpu->kernels.count; i++)
        if (gpu->kernels.items[i]) gpu->driver->free_kernel(gpu->driver, gpu->kernels.items[i]);
    for (size_t i = 0; i < gpu->programs.count; i++)
        if (gpu->programs.items[i]) gpu->driver->free_program(gpu->driver, gpu->programs.items[i]);
    gpu_registry_free(&gpu->kernels);
    gpu_registry_free(&gpu->programs);
}
