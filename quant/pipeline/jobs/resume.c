#include "quant/pipeline/jobs/resume.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libgguf/arch/hparams.h"
#include "libgguf/fingerprint.h"
#include "libgguf/support/outfile.h"
#include "libgguf/support/platform.h"

#define MAGIC "GGKRESU3"
#define MAGIC_0_1 "GGKRESU2"

static bool has_magic(const resume_header *h, const char *magic) {
    return memcmp(h->magic, magic, sizeof h->magic) == 0;
}

static size_t header_bytes(const resume_header *h) {
    return has_magic(h, MAGIC_0_1) ? offsetof(resume_header, checksum) : sizeof *h;
}

static bool read_header(const gguf_infile *file, resume_header *h, gguf_error *err) {
    *h = (resume_header){ "" };
    return gguf_infile_read(file, 0, h, (size_t)GGUF_MIN(sizeof *h, file->size), err) &&
           (has_magic(h, MAGIC) || has_magic(h, MAGIC_0_1) ||
            gguf_fail(err, GGUF_ERR_FORMAT, "it is not a work file of --resume; move it out of the way"));
}

/* Reads the header and the last `size` bytes. resume_open() meets the same errors, and reports them. */
static bool peek(const char *path, uint64_t fingerprint, resume_header *h, void *tail, size_t size) {
    gguf_env scratch_env = { 0 };
    gguf_error ignored;
    gguf_infile file;
    bool ok = gguf_infile_open(&file, path, &scratch_env, &ignored) && read_header(&file, h, &ignored) &&
              h->fingerprint == fingerprint && h->layers_done && size <= file.size &&
              gguf_infile_read(&file, file.size - size, tail, size, &ignored);
    gguf_infile_close(&file);
    gguf_env_release(&scratch_env);
    return ok;
}

uint64_t resume_bytes(const gguf_plan *plan, uint64_t tensor_bytes, uint64_t state_bytes) {
    for (const gguf_tensor *t = plan->tensors; t < plan->tensors + plan->tensor_count; t++)
        if (gguf_slot_of(t->name).layer == GGUF_NO_LAYER) tensor_bytes -= gguf_tensor_bytes(t);
    return sizeof(resume_header) + 2 * state_bytes + tensor_bytes + plan->tensor_count * sizeof(uint32_t);
}

bool resume_is_of_0_1(const char *path, uint64_t fingerprint) {
    resume_header h;
    return peek(path, fingerprint, &h, &h, 0) && has_magic(&h, MAGIC_0_1);
}

size_t resume_read_types(const char *path, uint64_t fingerprint, uint32_t *types, size_t count) {
    resume_header h;
    return peek(path, fingerprint, &h, types, count * sizeof *types) ? (size_t)h.layers_done : 0;
}

static bool write_at(const resume_file *r, uint64_t offset, const void *bytes, size_t size, gguf_error *err) {
    return gguf_write_fully(r->file.fd, r->file.path, offset, bytes, size, err);
}

static bool flush(const resume_file *r, gguf_error *err) {
    return fsync(r->file.fd) == 0 || gguf_fail_errno(err, errno, r->file.path, "write it");
}

static bool write_header(const resume_file *r, gguf_error *err) {
    return write_at(r, 0, &r->header, header_bytes(&r->header), err) && flush(r, err);
}

static uint64_t states_offset(const resume_file *r) {
    return header_bytes(&r->header) + r->header.layers_done % 2 * r->state_bytes;
}

static uint64_t types_offset(const resume_file *r) { return r->offsets[r->plan->tensor_count]; }

static void place_tensors(resume_file *r) {
    r->offsets[0] = header_bytes(&r->header) + 2 * r->state_bytes;
    for (size_t i = 0; i < r->plan->tensor_count; i++) {
        const gguf_tensor *tensor = &r->plan->tensors[i];
        bool in_layer = gguf_slot_of(tensor->name).layer != GGUF_NO_LAYER;
        r->offsets[i + 1] = r->offsets[i] + (in_layer ? gguf_tensor_bytes(tensor) : 0);
    }
}

/* The checksum starts as the sum of the tensors' rows, and takes in the states in pieces of this size. */
enum { PIECE_BYTES = 1 << 16 };

static void add_piece(uint64_t *checksum, const void *piece, uint64_t bytes_left) {
    gguf_fingerprint_bytes(checksum, piece, (size_t)GGUF_MIN(bytes_left, PIECE_BYTES));
}

typedef struct {
    const resume_file *r;
    size_t tensor;
    gguf_writer *writer; /* Gets the rows; or if it is NULL, they are summed. */
    uint64_t rows_sum;
} replay;

static bool read_rows(void *context, uint64_t first_row, uint64_t rows, void *buffer, gguf_error *err) {
    replay *self = context;
    const gguf_tensor *tensor = &self->r->plan->tensors[self->tensor];
    uint64_t row_bytes = gguf_tensor_row_bytes(tensor);
    if (!gguf_infile_read(&self->r->file, self->r->offsets[self->tensor] + first_row * row_bytes, buffer,
                          (size_t)(rows * row_bytes), err))
        return false;
    if (self->writer) return gguf_writer_put(self->writer, self->tensor, first_row, rows, buffer, err);
    self->rows_sum += gguf_fingerprint_rows(tensor, first_row, rows, buffer);
    return true;
}

static bool read_finished_layers(replay *self, gguf_error *err) {
    for (self->tensor = 0; self->tensor < self->r->plan->tensor_count; self->tensor++) {
        const gguf_tensor *tensor = &self->r->plan->tensors[self->tensor];
        int layer = gguf_slot_of(tensor->name).layer;
        if (layer == GGUF_NO_LAYER || (uint64_t)layer >= self->r->header.layers_done) continue;
        if (!gguf_tensor_walk(tensor, read_rows, self, err)) return false;
    }
    return true;
}

/* Also sets r->rows_sum. */
static bool check_contents(resume_file *r, bool *is_intact, gguf_error *err) {
    replay layers = { r };
    void *piece = gguf_alloc(1, PIECE_BYTES, err);
    bool ok = piece && read_finished_layers(&layers, err);
    uint64_t checksum = layers.rows_sum;
    r->rows_sum = layers.rows_sum;
    for (uint64_t at = 0; ok && at < r->state_bytes; at += PIECE_BYTES) {
        ok = gguf_infile_read(&r->file, states_offset(r) + at, piece,
                              (size_t)GGUF_MIN(r->state_bytes - at, PIECE_BYTES), err);
        add_piece(&checksum, piece, r->state_bytes - at);
    }
    *is_intact = checksum == r->header.checksum;
    free(piece);
    return ok;
}

static bool has_planned_types(const resume_file *r) {
    gguf_error ignored;
    uint64_t offset = types_offset(r);
    uint32_t type;
    for (size_t i = 0; i < r->plan->tensor_count; i++, offset += sizeof type)
        if (!gguf_infile_read(&r->file, offset, &type, sizeof type, &ignored) ||
            type != r->plan->tensors[i].dtype)
            return false;
    return offset == r->file.size;
}

/* Leaves r->header.layers_done at 0 if the job is to start from the beginning. */
static bool reopen(resume_file *r, uint64_t fingerprint, const gguf_env *env, gguf_error *err) {
    if (!read_header(&r->file, &r->header, err)) return false;
    place_tensors(r);
    if (!r->header.layers_done) return true;
    bool is_ours = r->header.layers_done <= GGUF_MAX_LAYERS && r->header.fingerprint == fingerprint &&
                   (r->has_new_types || has_planned_types(r));
    bool is_intact = is_ours;
    if (is_ours && has_magic(&r->header, MAGIC) && !check_contents(r, &is_intact, err)) return false;
    if (is_intact) return true;
    const char *cause = is_ours ? "it is damaged: its checksum does not match"
                                : "it is damaged, or was left by another job: the model, text, types and "
                                  "folding must be the same";
    r->header.layers_done = 0;
    if (env->force) gguf_note(env, "%s: %s; the job starts from the beginning", r->file.path, cause);
    return env->force ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "%s; delete it, or add --force to start again", cause);
}

static bool open_locked(resume_file *r, const char *path, gguf_error *err) {
    struct stat status;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600); /* Private, since the output may be. */
    if (fd < 0) return gguf_fail_errno(err, errno, path, "open it");
    if (fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) != 0 && (errno == EACCES || errno == EAGAIN))
        gguf_error_set(err, GGUF_ERR_IO, "another process is working on it; wait for that one");
    else if (fstat(fd, &status) != 0)
        gguf_error_set_errno(err, errno, path, "open it");
    else
        r->file = (gguf_infile){ gguf_format(err, "%s", path), fd, (uint64_t)status.st_size };
    if (!r->file.path) close(fd);
    return r->file.path != NULL;
}

/* Resizes the file for the plan, and stores its types. Finished layers come first, so they do not move. */
static bool write_types(const resume_file *r, gguf_error *err) {
    int failure = ftruncate(r->file.fd, (off_t)types_offset(r)) == 0
                      ? gguf_platform_reserve(r->file.fd, types_offset(r))
                      : errno;
    bool ok = !failure || gguf_fail_errno(err, failure, r->file.path, "make room for it");
    for (size_t i = 0; ok && i < r->plan->tensor_count; i++)
        ok = write_at(r, types_offset(r) + i * sizeof(uint32_t), &(uint32_t){ r->plan->tensors[i].dtype },
                      sizeof(uint32_t), err);
    return ok;
}

/* The header comes first, so that a file that is cut off is still recognized as a work file. */
static bool start_empty(resume_file *r, uint64_t fingerprint, gguf_error *err) {
    r->header = (resume_header){ .fingerprint = fingerprint };
    memcpy(r->header.magic, MAGIC, sizeof r->header.magic);
    r->rows_sum = 0;
    place_tensors(r);
    return (ftruncate(r->file.fd, 0) == 0 || gguf_fail_errno(err, errno, r->file.path, "write it")) &&
           write_header(r, err) && write_types(r, err);
}

bool resume_open(resume_file *r, const char *path, uint64_t fingerprint, const gguf_plan *plan,
                 uint64_t state_bytes, const gguf_env *env, gguf_error *err) {
    r->state_bytes = state_bytes;
    r->plan = plan;
    if (!(r->offsets = gguf_alloc(plan->tensor_count + 1, sizeof *r->offsets, err)) ||
        !open_locked(r, path, err) || (r->file.size && !reopen(r, fingerprint, env, err))) {
        gguf_infile_close(&r->file); /* It is not ours to remove. */
        return gguf_fail_in_file(err, path);
    }
    return r->header.layers_done ? !r->has_new_types || write_types(r, err)
                                 : start_empty(r, fingerprint, err);
}

bool resume_replay(const resume_file *r, gguf_writer *writer, gguf_error *err) {
    return !r->header.layers_done || read_finished_layers(&(replay){ r, .writer = writer }, err);
}

bool resume_read_states(const resume_file *r, float *states, gguf_error *err) {
    return gguf_infile_read(&r->file, states_offset(r), states, (size_t)r->state_bytes, err);
}

bool resume_put(resume_file *r, size_t tensor, uint64_t first_row, uint64_t rows, const void *data,
                gguf_error *err) {
    if (!r->file.path) return true;
    uint64_t row_bytes = gguf_tensor_row_bytes(&r->plan->tensors[tensor]);
    r->rows_sum += gguf_fingerprint_rows(&r->plan->tensors[tensor], first_row, rows, data);
    return write_at(r, r->offsets[tensor] + first_row * row_bytes, data, (size_t)(rows * row_bytes), err);
}

bool resume_can_save(const resume_file *r, size_t layers_done) {
    uint64_t saved = r->header.layers_done;
    return r->file.path && layers_done > saved && (!saved || (layers_done - saved) % 2);
}

bool resume_save(resume_file *r, size_t layers_done, const float *states, gguf_error *err) {
    if (!resume_can_save(r, layers_done)) return true;
    r->header.layers_done = layers_done;
    r->header.checksum = r->rows_sum;
    for (uint64_t at = 0; at < r->state_bytes; at += PIECE_BYTES)
        add_piece(&r->header.checksum, (const char *)states + at, r->state_bytes - at);
    return write_at(r, states_offset(r), states, (size_t)r->state_bytes, err) && flush(r, err) &&
           write_header(r, err);
}

void resume_close(resume_file *r, bool is_done) {
    if ((is_done || !r->header.layers_done) && r->file.path) unlink(r->file.path);
    gguf_infile_close(&r->file);
    free(r->offsets);
    *r = (resume_file){ 0 };
}
