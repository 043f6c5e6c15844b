/* The writer: what it writes reads back, at the size that was promised, and a failure leaves nothing. */
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libgguf/reader.h"
#include "libgguf/writer.h"
#include "tests/unit/check.h"

/* None ends on the alignment. */
static gguf_tensor tensors[] = {
    { "vector", GGUF_F32, 1, { 7, 1, 1, 1 }, 0 },  { "matrix", GGUF_Q4_0, 2, { 64, 9, 1, 1 }, 0 },
    { "cube", GGUF_F16, 3, { 5, 3, 7, 1 }, 1 },    { "largest", GGUF_Q6_K, 2, { 256, 3, 1, 1 }, 1 },
    { "scalar", GGUF_BF16, 1, { 1, 1, 1, 1 }, 2 },
};

enum { TENSORS = GGUF_COUNT_OF(tensors), MOST_ROWS = 64 };

static const char *const PATH = "model.gguf";

typedef struct {
    size_t tensor;
    uint64_t row;
} row_id;

typedef struct {
    gguf_plan plan;
    gguf_writer *writer;
    const uint8_t *data[TENSORS];
    row_id order[MOST_ROWS];
    size_t rows;
} job;

static job make_job(check *t) {
    job j = { .plan = { .tensors = tensors, .tensor_count = TENSORS } };
    gguf_keys_set_text(&j.plan.keys, "general.name", "a name");
    for (size_t i = 0; i < TENSORS; i++) {
        j.data[i] = check_bytes(t, gguf_tensor_bytes(&tensors[i]));
        for (uint64_t row = 0; row < gguf_tensor_rows(&tensors[i]); row++) {
            size_t place = check_below(t, j.rows + 1);
            j.order[j.rows++] = j.order[place];
            j.order[place] = (row_id){ i, row };
        }
    }
    return j;
}

static bool put_row(void *context, size_t index, unsigned worker, gguf_error *err) {
    const job *j = context;
    row_id id = j->order[index];
    (void)worker;
    return gguf_writer_put(j->writer, id.tensor, id.row, 1,
                           j->data[id.tensor] + id.row * gguf_tensor_row_bytes(&tensors[id.tensor]), err);
}

/* Opens the writer, and puts all rows but the last `missing` of the shuffled order. */
static void write_rows(job *j, gguf_pool *pool, size_t missing) {
    static const gguf_env env;
    gguf_error err;
    j->writer = gguf_writer_open(&j->plan, PATH, &env, &err);
    check_require(j->writer && gguf_pool_try(pool, 0, j->rows - missing, put_row, j, &err), err.what);
}

typedef struct {
    size_t files;
    uint64_t bytes, largest;
} contents;

/* Empties the working folder, and says what was in it. */
static contents sweep(void) {
    contents found = { 0 };
    DIR *folder = opendir(".");
    check_require(folder, "the folder cannot be listed");
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (stat(entry->d_name, &status) || S_ISDIR(status.st_mode)) continue;
        found.files++;
        found.bytes += (uint64_t)status.st_size;
        found.largest = GGUF_MAX(found.largest, (uint64_t)status.st_size);
        unlink(entry->d_name);
    }
    closedir(folder);
    return found;
}

static contents finish(check *t, job *j) {
    gguf_writer_close(j->writer);
    gguf_keys_free(&j->plan.keys);
    check_release(t);
    return sweep();
}

/* Closes `source`. */
static void check_model(check *t, const job *j, gguf_source *source, gguf_error *err) {
    check_require(source, err->what);
    check_that(t, strcmp(gguf_keys_text(&source->keys, "general.name", ""), "a name") == 0, "a key was lost");
    for (size_t i = 0; i < TENSORS; i++) {
        const gguf_tensor *got = gguf_source_tensor(source, tensors[i].name);
        bool is_same = got == &source->tensors[i] && got->dtype == tensors[i].dtype &&
                       memcmp(got->shape, tensors[i].shape, sizeof got->shape) == 0;
        if (!check_that(t, is_same, "%s is missing, moved or changed", tensors[i].name)) continue;
        void *bytes = check_alloc(t, gguf_tensor_bytes(got), 1);
        check_require(gguf_source_read(source, got, 0, gguf_tensor_rows(got), bytes, err), err->what);
        check_same(t, bytes, j->data[i], gguf_tensor_bytes(got), tensors[i].name);
    }
    gguf_source_close(source);
}

static contents check_round_trip(check *t, job *j, gguf_pool *pool) {
    gguf_error err;
    gguf_env env = { 0 };
    gguf_plan_size size;
    check_require(gguf_plan_measure(&j->plan, &size, &err), err.what);
    write_rows(j, pool, 0);
    check_model(t, j, gguf_writer_read_back(j->writer, &err), &err);
    check_that(t, access(gguf_writer_path(j->writer), F_OK) != 0, "the file has its name before the commit");
    check_require(gguf_writer_commit(j->writer, &err), err.what);
    check_model(t, j, gguf_open(gguf_writer_path(j->writer), &env, &err), &err);
    gguf_env_release(&env);
    contents found = finish(t, j);
    check_that(t, found.files == size.files && found.bytes == size.bytes,
               "%zu files have %" PRIu64 " bytes, but the plan said %zu and %" PRIu64, found.files,
               found.bytes, size.files, size.bytes);
    return found;
}

static void check_any_order(check *t) {
    gguf_error err;
    gguf_pool *pool = gguf_pool_create(3, &err);
    check_require(pool, "no threads");
    for (uint32_t alignment = 8; alignment <= 512; alignment *= 4) {
        check_subject(t, "shuffled rows, aligned to %" PRIu32, alignment);
        job j = make_job(t);
        gguf_keys_set_u32(&j.plan.keys, "general.alignment", alignment);
        j.plan.keep_parts = alignment > 32;
        size_t files = j.plan.keep_parts ? tensors[TENSORS - 1].part + 1 : 1;
        check_that(t, check_round_trip(t, &j, pool).files == files, "it did not make %zu files", files);
    }
    gguf_pool_destroy(pool);
}

static void check_refusals(check *t) {
    gguf_error err = { 0 };
    for (int is_split = 0; is_split < 2; is_split++) {
        check_subject(t, "a missing row%s", is_split ? " of a split model" : "");
        job j = make_job(t);
        j.plan.keep_parts = is_split;
        write_rows(&j, NULL, 1);
        row_id last = j.order[j.rows - 1];
        uint64_t rows = gguf_tensor_rows(&tensors[last.tensor]);
        check_that(t, !gguf_writer_put(j.writer, last.tensor, rows, 1, j.data[last.tensor], &err),
                   "a row past the end was accepted");
        check_that(t, !gguf_writer_put(j.writer, last.tensor, 1, UINT64_MAX, j.data[last.tensor], &err),
                   "a count that wraps was accepted");
        err = (gguf_error){ 0 };
        check_that(t, !gguf_writer_commit(j.writer, &err), "the commit worked");
        check_that(t, strcmp(err.tensor, tensors[last.tensor].name) == 0, "the error names \"%s\"",
                   err.tensor);
        check_that(t, !finish(t, &j).files, "files were left");
    }
}

/* A limit is either kept, or refused with the least one that can be. */
static void check_split_limits(check *t) {
    gguf_error err, refusal = { 0 };
    gguf_plan_size size;
    job probe = make_job(t);
    for (probe.plan.split_max_size = 1; !gguf_plan_measure(&probe.plan, &size, &err);
         probe.plan.split_max_size++) {
        check_require(probe.plan.split_max_size < GGUF_MIB, err.what);
        refusal = err;
    }
    uint64_t least = probe.plan.split_max_size;
    char advice[64];
    snprintf(advice, sizeof advice, "at least %" PRIu64 " bytes", least);
    check_subject(t, "a limit below %" PRIu64, least);
    check_that(t, strstr(refusal.what, advice), "the error is \"%s\"", refusal.what);
    finish(t, &probe);

    contents found = { 0 };
    for (uint64_t limit = least; found.files != 1 && limit < 4 * least; limit += 31) {
        check_subject(t, "a limit of %" PRIu64, limit);
        job j = make_job(t);
        j.plan.split_max_size = limit;
        found = check_round_trip(t, &j, NULL);
        check_that(t, found.largest <= limit, "a file has %" PRIu64 " bytes", found.largest);
        if (limit == least) check_that(t, found.largest == least, "a lower limit would have done");
    }
    check_that(t, found.files == 1, "a model that fits in one file was split");
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { check_any_order, check_refusals, check_split_limits };
    return check_main_in_empty_folder(argc, argv, suites, GGUF_COUNT_OF(suites));
}
