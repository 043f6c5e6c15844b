#include "run/score/logits_file.h"

#include <inttypes.h>
#include <math.h>

#include "run/text/tokenizer/tokenizer.h"

static const float RANGE = 16, NEGLIGIBLE = -1000;

typedef struct {
    char magic[8];
    int32_t length, vocabulary, count;
} header;

typedef struct {
    float scale, floor;
    uint16_t codes[];
} record;

static size_t record_bytes(const logits_file *file) {
    return sizeof(record) + 2 * gguf_round_up(file->vocabulary, 2);
}

static void set_geometry(logits_file *file, const run_model *model, const run_chunks *chunks) {
    file->vocabulary = model->hp.vocabulary;
    file->records_offset = sizeof(header) + (uint64_t)chunks->count * chunks->length * sizeof(int32_t);
}

static bool read_header(logits_file *file, const run_model *model, run_chunks *chunks, gguf_error *err) {
    header head = { "" };
    if (file->in.size >= sizeof head && !gguf_infile_read(&file->in, 0, &head, sizeof head, err))
        return false;
    if (memcmp(head.magic, "_logits_", sizeof head.magic) != 0) {
        gguf_error_set_foreign(err, &file->in, "a logits file");
        return false;
    }
    if (head.vocabulary != (int32_t)model->hp.vocabulary)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it was made with a vocabulary of %" PRId32 " tokens, and the model has %" PRIu32
                         "; make it from this model's source",
                         head.vocabulary, model->hp.vocabulary);
    if (head.length < 3 || head.count < 1)
        return gguf_fail(err, GGUF_ERR_FORMAT, "its header is damaged; make the file again");
    *chunks = (run_chunks){ .length = (size_t)head.length, .count = (size_t)head.count };
    set_geometry(file, model, chunks);
    uint64_t records = (uint64_t)chunks->count * run_scored_in_chunk(chunks);
    if (file->records_offset > file->in.size ||
        (file->in.size - file->records_offset) / record_bytes(file) < records)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it is cut short: %" PRIu64 " bytes do not hold its %zu chunks; make the file again",
                         file->in.size, chunks->count);
    return true;
}

static bool read_tokens(const logits_file *file, const run_model *model, run_chunks *chunks,
                        gguf_error *err) {
    size_t count = chunks->count * chunks->length;
    chunks->tokens = gguf_alloc(count, sizeof *chunks->tokens, err);
    if (!chunks->tokens ||
        !gguf_infile_read(&file->in, sizeof(header), chunks->tokens, count * sizeof *chunks->tokens, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)chunks->tokens[i] >= file->vocabulary)
            return gguf_fail(err, GGUF_ERR_FORMAT,
                             "it holds the token id %" PRId32 ", so it is damaged; make the file again",
                             chunks->tokens[i]);
    tokenizer *tok = tokenizer_open(model->source, err);
    if (!tok) return false;
    chunks->bos = tokenizer_added_bos(tok);
    tokenizer_close(tok);
    return true;
}

bool logits_file_start_reading(logits_file *file, const run_model *model, run_chunks *chunks,
                               gguf_error *err) {
    return (read_header(file, model, chunks, err) && read_tokens(file, model, chunks, err)) ||
           gguf_fail_in_file(err, file->in.path);
}

bool logits_file_start_writing(logits_file *file, const run_model *model, const run_chunks *chunks,
                               gguf_error *err) {
    header head = { .length = (int32_t)chunks->length,
                    .vocabulary = (int32_t)model->hp.vocabulary,
                    .count = (int32_t)chunks->count };
    memcpy(head.magic, "_logits_", sizeof head.magic);
    set_geometry(file, model, chunks);
    uint64_t size =
        file->records_offset + (uint64_t)chunks->count * run_scored_in_chunk(chunks) * record_bytes(file);
    return gguf_outfile_reserve(file->out, size, err) &&
           gguf_outfile_write(file->out, 0, &head, sizeof head, err) &&
           gguf_outfile_write(file->out, sizeof head, chunks->tokens,
                              (size_t)file->records_offset - sizeof head, err);
}

void logits_file_close(logits_file *file) {
    gguf_infile_close(&file->in);
    gguf_outfile_close(file->out);
}

bool logits_file_read(const logits_file *file, size_t position, int32_t target, float *log_p,
                      float *target_log_p, void *scratch, gguf_error *err) {
    record *r = scratch;
    if (!gguf_infile_read(&file->in, file->records_offset + (uint64_t)position * record_bytes(file), r,
                          record_bytes(file), err))
        return false;
    /* The least likely token is no likelier than the mean, which a record of zeros would claim. */
    float highest_floor = GGUF_MAX(-logf((float)file->vocabulary), -RANGE) + 0.01f;
    if (!(r->scale >= 0 && r->floor > NEGLIGIBLE && r->floor < highest_floor &&
          r->floor + r->scale * UINT16_MAX < 0.01f)) {
        gguf_error_set(err, GGUF_ERR_FORMAT, "record %zu is damaged; make the file again", position);
        return gguf_fail_in_file(err, file->in.path);
    }
    for (size_t i = 0; i < file->vocabulary; i++) {
        float value = r->floor + r->scale * r->codes[i];
        log_p[i] = value > -RANGE ? value : NEGLIGIBLE;
    }
    *target_log_p = r->floor + r->scale * r->codes[target];
    return true;
}

bool logits_file_write(const logits_file *file, size_t position, const float *logits,
                       const quant_softmax *softmax, void *scratch, gguf_error *err) {
    record *r = scratch;
    float low = logits[0], high = logits[0];
    for (size_t i = 0; i < file->vocabulary; i++)
        low = GGUF_MIN(low, logits[i]), high = GGUF_MAX(high, logits[i]);
    low = quant_log_probability(softmax, low), high = quant_log_probability(softmax, high);
    r->floor = GGUF_MAX(low, high - RANGE);
    r->scale = (high - r->floor) / UINT16_MAX;
    float per_scale = r->scale > 1e-30f ? 1 / r->scale : 0;
    for (size_t i = 0; i < file->vocabulary; i++)
        r->codes[i] =
            (uint16_t)(GGUF_MAX(quant_log_probability(softmax, logits[i]) - r->floor, 0) * per_scale + 0.5f);
    if (file->vocabulary % 2) r->codes[file->vocabulary] = 0;
    return gguf_outfile_write(file->out, file->records_offset + (uint64_t)position * record_bytes(file), r,
                              record_bytes(file), err);
}
