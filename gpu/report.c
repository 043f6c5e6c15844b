#include "gpu/report.h"

gpu_name gpu_name_of(const gpu_info *info) {
    gpu_name name;
    snprintf(name.text, sizeof name.text, "%s:%u", gpu_api_name(info->api), info->index);
    return name;
}

void gpu_json(const gguf_gpu *gpu, json_writer *json) {
    if (!gpu) return;
    const gpu_info *info = gpu_info_of(gpu);
    gpu_counts counts = gpu_counts_of(gpu);
    json_begin_object(json, "device");
    json_put_text(json, "name", gpu_name_of(info).text);
    json_put_text(json, "description", info->name);
    json_put_uint(json, "bytes_sent", counts.bytes_sent);
    json_put_uint(json, "bytes_received", counts.bytes_received);
    json_put_uint(json, "launches", counts.launches);
    json_put_uint(json, "waits", counts.waits);
    json_put_uint(json, "product_flops", counts.product_flops);
    json_put_uint(json, "peak_bytes", counts.peak_bytes);
    json_end_object(json);
}
