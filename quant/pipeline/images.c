#include "quant/pipeline/images.h"

#include "imatrix/pictures/tower_pass.h"
#include "libgguf/fingerprint.h"
#include "quant/pipeline/calibrate/costs.h"
#include "quant/pipeline/plan/method.h"

/* The exchanges take the place of text, at the starts of chunks that are spread evenly. So the pass costs no
 * more for them. */
static bool illustrate(quantize_job *j, gguf_error *err) {
    const picture_set *set = &j->pictures;
    size_t length = j->chunks.length, chunks = j->chunks.count, count = 0;
    while (count < GGUF_MIN(set->count, chunks) && set->items[count].rows_end <= length) count++;
    if (count < GGUF_MIN(set->count, chunks))
        gguf_note(
            j->env,
            "an image needs chunks of %zu tokens, so the text model is calibrated on %zu of %zu; raise -c",
            set->items[count].rows_end, count, set->count);
    else if (count < set->count)
        gguf_note(j->env, "a chunk takes one image, so the text model is calibrated on %zu of %zu", count,
                  set->count);
    if (!count) return true;

    int32_t *tokens = gguf_alloc(chunks * length, sizeof *tokens, err);
    if (!tokens) return false;
    memcpy(tokens, j->chunks.tokens, chunks * length * sizeof *tokens);
    for (size_t i = 0; i < count; i++) {
        const token_list *exchange = &set->items[i].exchange;
        memcpy(tokens + i * chunks / count * length, exchange->ids,
               GGUF_MIN(exchange->count, length) * sizeof *tokens);
    }
    j->illustrated = (run_chunks){ tokens, length, chunks, j->chunks.bos };
    j->illustration_count = count;
    j->model->images = &set->vision.images;
    return true;
}

/* The chunks of a model that only embeds have markers or pairs of their own, which an exchange would break.
 */
bool quantize_read_images(quantize_job *j, const captioned_images *records, gguf_error *err) {
    picture_request request = { TEXT_CALIBRATION, &j->chunks, j->request->images, records };
    return pictures_open(&j->pictures, &request, j->projector, j->source, j->env, err) &&
           (j->model->hp.only_embeds || illustrate(j, err));
}

void quantize_drop_images(quantize_job *j) {
    j->illustration_count = 0;
    for (size_t i = 0; i < j->output_count; i++) method_remove_images(&j->outputs[i].plan.file.keys);
}

bool quantize_encode_images(quantize_job *j, gguf_error *err) {
    return j->request->dry_run || !j->pictures.vision.tower ||
           pictures_encode(&j->pictures, j->illustration_count, QUANT_ROUGH, err);
}

bool quantize_fingerprint_images(const quantize_job *j, uint64_t *hashes, size_t count, gguf_error *err) {
    if (!j->illustration_count) return true;
    const gguf_source *projector = j->projector;
    gguf_sha_text pictures = gguf_sha_digest(j->pictures.sha);
    uint64_t hash = 0;
    gguf_fingerprint_bytes(&hash, pictures.text, GGUF_SHA256_DIGITS);
    gguf_keys keys = { 0 };
    gguf_keys_borrow_prefixed(&keys, &projector->keys, GGUF_PROJECTOR_ARCH);
    bool ok = gguf_keys_finish(&keys, err) &&
              gguf_fingerprint_header(&hash, &keys, projector->tensors, projector->tensor_count, err);
    gguf_keys_free(&keys);
    for (size_t i = 0; ok && i < projector->tensor_count; i++)
        ok = gguf_fingerprint_tensor(&hash, 1, projector, &projector->tensors[i], err);
    for (size_t i = 0; i < count; i++) gguf_fingerprint_bytes(&hashes[i], &hash, sizeof hash);
    return ok;
}

bool quantize_calibrates_projector(const quantize_job *j) {
    const quant_plan *plan = &j->projector_output.plan;
    bool found = false;
    for (size_t i = 0; j->pictures.count && i < plan->file.tensor_count; i++) {
        gguf_dtype type = plan->file.tensors[i].dtype;
        found |= plan->layers[i] != GGUF_NO_LAYER && gguf_dtype_is_quantized(type) &&
                 type != plan->items[i].from->dtype;
    }
    return found;
}

static calibration tower_calibration(const quantize_job *j) {
    return (calibration){ j->pictures.vision.tower, .output_count = 1,
                          .text_worth = pictures_patches(&j->pictures), .pictures = &j->pictures,
                          .effort = j->request->effort };
}

bool quantize_calibrate_projector(quantize_job *j, gguf_error *err) {
    quantize_output *o = &j->projector_output;
    calibration c = tower_calibration(j);
    c.outputs = &(calibrated_output){ &o->plan, o->writer, &o->resume, .guess = GGUF_DTYPE_COUNT };
    c.progress = &(job_progress){ 0 };
    return calibrate(&c, err);
}

double quantize_tower_cost(const quantize_job *j) {
    if (!j->pictures.vision.tower) return 0;
    enum { CALIBRATING = 3 }; /* In passes, with the statistics and the rounding. */
    double passes = (double)j->illustration_count / (double)j->pictures.count;
    if (quantize_calibrates_projector(j) && !j->written_projector) passes += CALIBRATING;
    return passes * cost_of_layers(j->pictures.vision.tower) * (double)pictures_patches(&j->pictures);
}

uint64_t quantize_tower_bytes(const quantize_job *j) {
    if (!j->pictures.count || j->request->dry_run) return 0;
    calibration c = tower_calibration(j);
    return quantize_calibrates_projector(j) ? calibration_least_bytes(&c)
                                            : pictures_encode_bytes(&j->pictures);
}
