#include "run/score/heads.h"

#include "run/score/models.h"
#include "run/score/positions.h"

/* A GPU keeps the heads if they fit GPU_BYTES beside a tile. Otherwise several tiles share each pass over the
 * weights. Its tiles end where a chunk does, so that no bit depends on the room or on the size of a group. */
enum { GPU_TILE = 256, MOST_TILES = 4 };
#define GPU_BYTES (1792 * GGUF_MIB)

typedef struct {
    run_scoring *scoring;
    const run_score_request *request;
    quant_device *device;
    size_t first, positions; /* Of the group. */
    run_kept_head *kept;     /* For each model, and then the reference. */
    run_logit_tile tiles[MOST_TILES];
    size_t tile_count, tiles_in_use;
} heads;

static size_t head_count(const run_score_request *r) { return 1 + r->other_count + (r->reference != NULL); }

static bool is_reference(const run_score_request *r, size_t index) { return index > r->other_count; }

static const run_model *model_of(const run_score_request *r, size_t index) {
    return is_reference(r, index) ? r->reference : run_scored_model(r, index);
}

static size_t tile_rows(const run_score_request *r, size_t cpu_tile) {
    return r->model->env->gpu ? GGUF_MIN(GPU_TILE, run_scored_in_chunk(r->chunks)) : cpu_tile;
}

/* The rows of a file are on the host too, and reading or writing them costs more than any head. */
static size_t most_tiles(const run_score_request *r) {
    return r->model->env->gpu && !r->file ? MOST_TILES : 1;
}

uint64_t run_heads_bytes(const run_score_request *r, size_t cpu_tile) {
    return most_tiles(r) * run_logit_tile_bytes(r, tile_rows(r, cpu_tile));
}

uint64_t run_heads_progress(const run_score_request *r, size_t positions) {
    return (uint64_t)((double)head_count(r) * run_head_cost(r->model) * (double)positions);
}

/* One that can take this head. */
static run_work *work_for(const heads *h, size_t index, gguf_error *err) {
    run_work **works = h->scoring->works;
    if (is_reference(h->request, index)) return works[1];
    return h->kept[index].count || run_score_switch(h->request, works, model_of(h->request, index), err)
               ? works[0]
               : NULL;
}

static bool open_tiles(heads *h, size_t count, size_t rows, gguf_error *err) {
    while (h->tile_count < count)
        if (!run_logit_tile_open(&h->tiles[h->tile_count++], h->request, h->device, rows, err)) return false;
    return true;
}

/* The reference's comes first, since it is the largest, and then that of the model whose work is at hand. */
static bool keep_heads(heads *h, uint64_t room, gguf_error *err) {
    for (size_t i = head_count(h->request); i-- > 0;) {
        uint64_t bytes = run_head_bytes(model_of(h->request, i));
        if (bytes > room) continue;
        room -= bytes;
        run_work *work = work_for(h, i, err);
        if (!work || !run_head_keep(work, &h->kept[i], err)) return false;
    }
    return true;
}

static bool open_heads(heads *h, gguf_error *err) {
    const run_score_request *r = h->request;
    size_t rows = tile_rows(r, h->scoring->cpu_tile);
    if (!(h->kept = gguf_alloc(head_count(r), sizeof *h->kept, err))) return false;
    if (h->device->is_host) return open_tiles(h, 1, rows, err);

    /* Of a head that is not kept, a part is there at a time. */
    uint64_t all = 0, part = 0, tile = run_logit_tile_device_bytes(r, rows);
    for (size_t i = 0; i < head_count(r); i++) {
        all += run_head_bytes(model_of(r, i));
        part = GGUF_MAX(part, model_of(r, i)->layer_bytes);
    }
    run_layer_memory(h->scoring->works[0]);
    if (r->reference) run_layer_memory(h->scoring->works[1]);
    uint64_t room = GGUF_MIN(h->device->room(h->device), GPU_BYTES);
    if (all + tile <= room) return open_tiles(h, 1, rows, err) && keep_heads(h, all, err);
    room -= GGUF_MIN(room, part);
    size_t count = (size_t)GGUF_MIN(GGUF_MAX(room / tile, 1), most_tiles(r));
    return open_tiles(h, count, rows, err) && keep_heads(h, room - GGUF_MIN(room, count * tile), err);
}

static void close_heads(heads *h) {
    for (size_t i = 0; h->kept && i < head_count(h->request); i++) run_head_release(h->device, &h->kept[i]);
    for (size_t i = 0; i < h->tile_count; i++) run_logit_tile_close(&h->tiles[i]);
    free(h->kept);
}

/* From `done` positions into the group on. Returns where they end. */
static size_t place_tiles(heads *h, size_t done) {
    size_t rows = tile_rows(h->request, h->scoring->cpu_tile),
           stretch = h->device->is_host ? h->positions : run_scored_in_chunk(h->request->chunks);
    for (h->tiles_in_use = 0; h->tiles_in_use < h->tile_count && done < h->positions;) {
        size_t count = GGUF_MIN(rows, stretch - done % stretch);
        run_logit_tile_place(&h->tiles[h->tiles_in_use++], h->first + done, count);
        done += count;
    }
    return done;
}

static bool compute_logits(const heads *h, size_t index, gguf_error *err) {
    const run_scoring *s = h->scoring;
    run_work *work = work_for(h, index, err);
    if (!work) return false;
    bool is_theirs = is_reference(h->request, index);
    run_array inputs = is_theirs ? s->states[1] : run_array_at(s->states[0], index * s->input_floats);
    size_t width = model_of(h->request, index)->hp.width;
    run_head_batch batches[MOST_TILES] = { 0 };
    for (size_t i = 0; i < h->tiles_in_use; i++) {
        const run_logit_tile *tile = &h->tiles[i];
        batches[i].logits = (is_theirs ? &tile->theirs : &tile->ours)->rows.logits;
        batches[i].inputs = run_array_attach(
            work->device, run_array_at(inputs, (tile->first - h->first) * width), tile->count, width);
    }
    bool ok = run_logits(work, &h->kept[index], batches, h->tiles_in_use, err);
    for (size_t i = 0; i < h->tiles_in_use; i++) run_array_detach(work->device, inputs, batches[i].inputs);
    return ok && run_finish(work, err);
}

static bool score_tiles(heads *h, gguf_error *err) {
    const run_score_request *r = h->request;
    size_t positions = r->chunks->count * run_scored_in_chunk(r->chunks);
    if (r->reference && !compute_logits(h, head_count(r) - 1, err)) return false;
    for (size_t t = 0; run_score_compares(r) && t < h->tiles_in_use; t++)
        if (!run_logit_tile_take_reference(&h->tiles[t], err)) return false;
    for (size_t i = 0; i <= r->other_count; i++) {
        if (!compute_logits(h, i, err)) return false;
        for (size_t t = 0; t < h->tiles_in_use; t++)
            if (!run_logit_tile_score(&h->tiles[t], model_of(r, i), h->scoring->outcomes + i * positions,
                                      err))
                return false;
    }
    return true;
}

bool run_score_heads(run_scoring *s, size_t first, size_t count, gguf_error *err) {
    const run_score_request *r = s->request;
    size_t scored = run_scored_in_chunk(r->chunks);
    heads h = { s, r, s->device, first * scored, count * scored };
    bool ok = open_heads(&h, err);
    for (size_t done = 0, end; ok && done < h.positions; done = end) {
        end = place_tiles(&h, done);
        ok = score_tiles(&h, err);
        gguf_progress_advance(r->model->env,
                              run_heads_progress(r, h.first + end) - run_heads_progress(r, h.first + done),
                              "head");
    }
    close_heads(&h);
    return ok;
}
