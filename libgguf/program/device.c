#include "libgguf/program/device.h"

#include <glob.h>
#include <inttypes.h>
#include <strings.h>

#include "gpu/report.h"
#include "libgguf/support/platform.h"
#include "libgguf/support/show.h"

/* What a driver and its compiler may keep resident. */
static const uint64_t DRIVER_BYTES = 2048 * GGUF_MIB;

typedef struct {
    enum { ON_CPU, ON_API, ON_ANY_GPU } kind;
    gpu_api api;
    long index; /* Negative if none was given. */
} choice;

/* Up to nine digits and nothing else, or -1. */
static long parse_index(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= 9 && !text[digits] ? strtol(text, NULL, 10) : -1;
}

/* "cuda", "cuda:1", or as in llama.cpp, "CUDA1". */
static bool parse_choice(const char *text, choice *c, gguf_error *err) {
    static const struct {
        const char *name;
        choice is;
    } names[] = {
        { "cpu", { ON_CPU } },
        { "none", { ON_CPU } },
        { "gpu", { ON_ANY_GPU } },
        { "cuda", { ON_API, GPU_CUDA } },
        { "opencl", { ON_API, GPU_OPENCL } },
        { "gpuopencl", { ON_API, GPU_OPENCL } },
    };
    if (strchr(text, ','))
        return gguf_fail(
            err, GGUF_ERR_ARGUMENT,
            "--device takes one device, not \"%s\"; to use several, give each a --shard of the job", text);
    for (size_t i = 0; i < GGUF_COUNT_OF(names); i++) {
        size_t length = strlen(names[i].name);
        if (strncasecmp(text, names[i].name, length) != 0) continue;
        const char *rest = text + length;
        *c = names[i].is;
        c->index = parse_index(rest + (*rest == ':'));
        if (!*rest || (c->kind != ON_CPU && c->index >= 0)) return true;
    }
    return gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "--device takes cpu, gpu, cuda[:N] or opencl[:N], not \"%s\"; --list-devices shows them",
                     text);
}

static bool open_checked(gpu_api api, unsigned index, gguf_env *env, gguf_error *err) {
    gguf_gpu *gpu = gpu_open(api, index, env, err);
    if (gpu && gpu_check(gpu, err))
        env->gpu = gpu;
    else
        gpu_close(gpu);
    return env->gpu != NULL;
}

/* The GPU of that number in the first API where it works. With no number, the first that works. */
static bool open_any_gpu(long index, gguf_env *env, gguf_error *err) {
    bool has_tried = false;
    for (gpu_api api = 0; api < GPU_API_COUNT; api++) {
        gpu_info found[GPU_MOST_LISTED];
        gguf_error later;
        size_t count = gpu_list(api, found, &later);
        for (size_t i = 0, number = 0; i < count; i++) {
            if (found[i].is_cpu || (index >= 0 && (long)number++ != index)) continue;
            if (open_checked(api, found[i].index, env, has_tried ? &later : err)) return true;
            has_tried = true;
        }
    }
    if (has_tried) return false;
    return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "no GPU %swas found; --list-devices tells more",
                     index > 0 ? "of that number " : "");
}

/* Commands that are copied from llama.cpp's manuals must also run where there is no GPU. */
static void follow_gpu_layers(const char *main_gpu, gguf_env *env) {
    gguf_error why;
    if (env->max_memory && env->max_memory < DRIVER_BYTES)
        gguf_note(env,
                  "the work is done on the CPU in spite of -ngl: a GPU's driver might exceed --max-memory; "
                  "--device gpu tries it");
    else if (!open_any_gpu(main_gpu ? parse_index(main_gpu) : -1, env, &why))
        gguf_note(env, "the work is done on the CPU in spite of -ngl: %s", why.what);
}

static bool exists(const char *pattern) {
    glob_t found = { 0 };
    bool any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return any;
}

/* By files alone: a driver can take a second to start, and its faults must not reach a job on the CPU. */
static void mention_gpu(const gguf_env *env) {
    static const struct {
        gpu_api api;
        const char *maker, *node, *driver;
    } signs[] = {
        { GPU_CUDA, "NVIDIA", "/dev/nvidia[0-9]*", "/dev/nvidiactl" },
        { GPU_CUDA, "NVIDIA", "/dev/dxg", "/usr/lib/wsl/lib/libcuda.so.1" },
        { GPU_OPENCL, "AMD", "/dev/kfd", "/etc/OpenCL/vendors/amdocl*.icd" },
        { GPU_OPENCL, "Intel", "/sys/module/i915/drivers/*/*/drm", "/etc/OpenCL/vendors/intel.icd" },
    };
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!visible[0] || visible[0] == '-')) return;
    for (size_t i = 0; i < GGUF_COUNT_OF(signs); i++) {
        if (!exists(signs[i].node) || !exists(signs[i].driver)) continue;
        gguf_note(env, "the work is done on the CPU; --device %s would use this machine's %s GPU",
                  gpu_api_name(signs[i].api), signs[i].maker);
        return;
    }
}

static bool check_memory(const gguf_env *env, gguf_error *err) {
    uint64_t peak = gguf_platform_peak_resident();
    return !env->max_memory || peak < env->max_memory ||
           gguf_fail(err, GGUF_ERR_MEMORY,
                     "the driver of %s alone took %" PRIu64 "MiB, which is more than --max-memory allows; "
                     "add that much to it, or use --device cpu",
                     gpu_name_of(gpu_info_of(env->gpu)).text, gguf_div_up(peak, GGUF_MIB));
}

bool cli_open_device(const cli_device_options *o, bool runs_model, bool quiet, gguf_env *env,
                     gguf_error *err) {
    choice c = { ON_CPU };
    if (o->name && !parse_choice(o->name, &c, err)) return false;
    if (!runs_model) {
        if (c.kind != ON_CPU) gguf_note(env, "this job runs no model, so it needs no GPU, and opens none");
        return true;
    }
    if (c.kind == ON_API && !open_checked(c.api, (unsigned)GGUF_MAX(c.index, 0), env, err)) return false;
    if (c.kind == ON_ANY_GPU && !open_any_gpu(c.index, env, err)) return false;
    if (!o->name && o->gpu_layers && parse_index(o->gpu_layers) != 0) follow_gpu_layers(o->main_gpu, env);
    if (!o->name && !o->gpu_layers && !quiet) mention_gpu(env);
    if (!env->gpu) return true;
    const gpu_info *info = gpu_info_of(env->gpu);
    if (!quiet) gguf_note(env, "the work is done on %s, %s", gpu_name_of(info).text, info->name);
    return check_memory(env, err);
}

/* `json` is NULL for people. */
static void show_device(json_writer *json, const char *name, const char *description, uint64_t bytes,
                        bool is_cpu) {
    if (!json) {
        printf("%-9s %9s  ", name, show_bytes(bytes).text);
        show_name(stdout, description);
        putchar('\n');
        return;
    }
    json_begin_object(json, NULL);
    json_put_text(json, "name", name);
    json_put_text(json, "description", description);
    json_put_uint(json, "bytes", bytes);
    json_put_bool(json, "is_cpu", is_cpu);
    json_end_object(json);
}

static void show_lack(json_writer *json, gpu_api api, const char *why) {
    if (json) {
        json_put_text(json, gpu_api_name(api), why);
        return;
    }
    printf("%-9s %9s  ", gpu_api_name(api), "none");
    show_name(stdout, why);
    putchar('\n');
}

void cli_list_devices(bool as_json) {
    json_writer *json = as_json ? &(json_writer){ .stream = stdout } : NULL;
    gguf_error why[GPU_API_COUNT];
    size_t counts[GPU_API_COUNT];
    char cores[32];
    unsigned core_count = gguf_platform_cores();
    snprintf(cores, sizeof cores, "%u core%s", core_count, core_count == 1 ? "" : "s");
    if (json) json_begin_object(json, NULL), json_begin_array(json, "devices");
    show_device(json, "cpu", cores, gguf_platform_memory(), true);
    for (gpu_api api = 0; api < GPU_API_COUNT; api++) {
        gpu_info found[GPU_MOST_LISTED];
        counts[api] = gpu_list(api, found, &why[api]);
        for (const gpu_info *info = found; info < found + counts[api]; info++)
            show_device(json, gpu_name_of(info).text, info->name, info->bytes, info->is_cpu);
    }
    if (json) json_end_array(json), json_begin_object(json, "unavailable");
    for (gpu_api api = 0; api < GPU_API_COUNT; api++)
        if (!counts[api]) show_lack(json, api, why[api].what);
    if (json) json_end_object(json), json_end_object(json);
}
