#include "quant/pipeline/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libgguf/arch/hparams.h"
#include "libgguf/support/outfile.h"
#include "libgguf/support/platform.h"

#define MAGIC "GGKRESU2"
#define FIRST_MAGIC "GGKRESUM"

typedef struct {
    char magic[8];
    uint64_t fingerprint, layers_done;
} header;

static bool write_at(const journal *j, uint64_t offset, const void *bytes, size_t size, gguf_error *err) {
    return gguf_write_fully(j->file.fd, j->file.path, offset, bytes, size, err);
}

static bool flush(const journal *j, gguf_error *err) {
    return fsync(j->file.fd) == 0 || gguf_fail_errno(err, errno, j->file.path, "write it");
}

static bool write_header(const journal *j, gguf_error *err) {
    header head = { .fingerprint = j->fingerprint, .layers_done = j->layers_done };
    memcpy(head.magic, MAGIC, sizeof head.magic);
    return write_at(j, 0, &head, sizeof head, err) && flush(j, err);
}

static uint64_t states_offset(const journal *j, uint64_t layers_done) {
    return sizeof(header) + layers_done % 2 * j->state_bytes;
}

static bool has_magic(const header *head, const char *magic) {
    return memcmp(head->magic, magic, sizeof head->magic) == 0;
}

bool journal_peek(journal_contents *found, const char *path, uint64_t state_bytes) {
    gguf_env env = { 0 };
    gguf_error ignored; /* journal_open() meets the same, and reports it. */
    header head = { "" };
    bool ok = gguf_infile_open(&found->file, path, &env, &ignored) &&
              gguf_infile_read(&found->file, 0, &head, sizeof head, &ignored) &&
              (has_magic(&head, MAGIC) || has_magic(&head, FIRST_MAGIC)) && head.layers_done;
    gguf_env_release(&env);
    if (!ok) gguf_infile_close(&found->file);
    found->is_of_first_release = has_magic(&head, FIRST_MAGIC);
    found->fingerprint = head.fingerprint;
    found->layers_done = head.layers_done;
    found->states_offset = states_offset(&(journal){ .state_bytes = state_bytes }, head.layers_done);
    found->tensors_offset = sizeof head + 2 * state_bytes;
    return ok;
}

bool journal_peek_types(const journal_contents *found, uint32_t *types, size_t count) {
    gguf_error ignored;
    size_t size = count * sizeof *types;
    return !found->is_of_first_release && size <= found->file.size &&
           gguf_infile_read(&found->file, found->file.size - size, types, size, &ignored);
}

static bool open_alone(journal *j, const char *path, gguf_error *err) {
    struct stat status;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0) return gguf_fail_errno(err, errno, path, "open it");
    if (fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) != 0 && (errno == EACCES || errno == EAGAIN))
        gguf_error_set(err, GGUF_ERR_IO, "another process is working on it; wait for that one");
    else if (fstat(fd, &status) != 0)
        gguf_error_set_errno(err, errno, path, "open it");
    else
        j->file = (gguf_infile){ gguf_format(err, "%s", path), fd, (uint64_t)status.st_size };
    if (!j->file.path) close(fd);
    return j->file.path != NULL;
}

/* The header comes last, so a migration that is cut off is done again. */
static bool lay_out(const journal *j, uint64_t tensors_end, gguf_error *err) {
    int failure = ftruncate(j->file.fd, (off_t)tensors_end) == 0
                      ? gguf_platform_reserve(j->file.fd, tensors_end)
                      : errno;
    bool ok = !failure || gguf_fail_errno(err, failure, j->file.path, "make room for it");
    for (size_t i = 0; ok && i < j->plan->tensor_count; i++)
        ok = write_at(j, tensors_end + i * sizeof(uint32_t), &(uint32_t){ j->plan->tensors[i].dtype },
                      sizeof(uint32_t), err);
    return ok && flush(j, err) && write_header(j, err);
}

static bool has_planned_types(const journal *j, uint64_t offset) {
    gguf_error ignored;
    uint32_t type;
    for (size_t i = 0; i < j->plan->tensor_count; i++, offset += sizeof type)
        if (!gguf_infile_read(&j->file, offset, &type, sizeof type, &ignored) ||
            type != j->plan->tensors[i].dtype)
            return false;
    return offset == j->file.size;
}

static bool belongs_to(const journal *j, const header *head, const journal_fingerprints *job,
                       uint64_t tensors_end) {
    if (head->layers_done > GGUF_MAX_LAYERS) return false;
    if (has_magic(head, MAGIC))
        return head->fingerprint == job->items[0] && has_planned_types(j, tensors_end);
    for (size_t i = 1; i < job->count; i++)
        if (head->fingerprint == job->items[i]) return j->file.size >= tensors_end;
    return j->is_recognized;
}

static bool take_up(journal *j, const journal_fingerprints *job, uint64_t tensors_end, const gguf_env *env,
                    gguf_error *err) {
    header head = { "" };
    if (j->file.size >= sizeof head && !gguf_infile_read(&j->file, 0, &head, sizeof head, err)) return false;
    if (!has_magic(&head, MAGIC) && !has_magic(&head, FIRST_MAGIC))
        return gguf_fail(err, GGUF_ERR_FORMAT, "it is not a work file of --resume; move it out of the way");
    if (!head.layers_done) return true;
    if (belongs_to(j, &head, job, tensors_end)) {
        j->layers_done = head.layers_done;
        return has_magic(&head, MAGIC) || lay_out(j, tensors_end, err);
    }
    if (env->force)
        gguf_note(env, "%s does not belong to this job, which starts from the beginning", j->file.path);
    return env->force ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "it is damaged, or was left by another job: the model, text and types must be the "
                     "same; delete it, or add --force to start again");
}

bool journal_open(journal *j, const char *path, const journal_fingerprints *job, const gguf_plan *plan,
                  uint64_t state_bytes, const gguf_env *env, gguf_error *err) {
    *j = (journal){ .fingerprint = job->items[0],
                    .state_bytes = state_bytes,
                    .offsets = gguf_alloc(plan->tensor_count, sizeof(uint64_t), err),
                    .plan = plan,
                    .is_recognized = j->is_recognized };
    uint64_t size = sizeof(header) + 2 * state_bytes;
    for (size_t i = 0; j->offsets && i < plan->tensor_count; i++) {
        j->offsets[i] = size;
        if (gguf_slot_of(plan->tensors[i].name).layer != GGUF_NO_LAYER)
            size += gguf_tensor_bytes(&plan->tensors[i]);
    }
    if (!j->offsets || !open_alone(j, path, err) || (j->file.size && !take_up(j, job, size, env, err))) {
        gguf_infile_close(&j->file); /* It is not ours to remove. */
        return gguf_fail_in_file(err, path);
    }
    if (j->layers_done) return true;

    return (ftruncate(j->file.fd, 0) == 0 || gguf_fail_errno(err, errno, path, "write it")) &&
           write_header(j, err) && lay_out(j, size, err);
}

typedef struct {
    const journal *journal;
    gguf_writer *writer;
    size_t tensor;
} replay;

static bool replay_rows(void *context, uint64_t first_row, uint64_t rows, void *buffer, gguf_error *err) {
    const replay *r = context;
    uint64_t row_bytes = gguf_tensor_row_bytes(&r->journal->plan->tensors[r->tensor]);
    return gguf_infile_read(&r->journal->file, r->journal->offsets[r->tensor] + first_row * row_bytes, buffer,
                            (size_t)(rows * row_bytes), err) &&
           gguf_writer_put(r->writer, r->tensor, first_row, rows, buffer, err);
}

bool journal_replay(const journal *j, gguf_writer *writer, float *states, gguf_error *err) {
    if (!j->layers_done) return true;
    for (size_t i = 0; i < j->plan->tensor_count; i++) {
        const gguf_tensor *tensor = &j->plan->tensors[i];
        int layer = gguf_slot_of(tensor->name).layer;
        if (layer == GGUF_NO_LAYER || (uint64_t)layer >= j->layers_done) continue;
        if (!gguf_tensor_walk(tensor, replay_rows, &(replay){ j, writer, i }, err)) return false;
    }
    return gguf_infile_read(&j->file, states_offset(j, j->layers_done), states, (size_t)j->state_bytes, err);
}

bool journal_put(const journal *j, size_t tensor, uint64_t first_row, uint64_t rows, const void *data,
                 gguf_error *err) {
    if (!j->file.path) return true;
    uint64_t row_bytes = gguf_tensor_row_bytes(&j->plan->tensors[tensor]);
    return write_at(j, j->offsets[tensor] + first_row * row_bytes, data, (size_t)(rows * row_bytes), err);
}

bool journal_finish_layer(journal *j, const float *states, gguf_error *err) {
    return !j->file.path ||
           (write_at(j, states_offset(j, ++j->layers_done), states, (size_t)j->state_bytes, err) &&
            flush(j, err) && write_header(j, err));
}

void journal_close(journal *j, bool is_done) {
    if ((is_done || !j->layers_done) && j->file.path) unlink(j->file.path);
    gguf_infile_close(&j->file);
    free(j->offsets);
}
