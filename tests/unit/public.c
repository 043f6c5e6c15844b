/* The public header: what is written reads back, and a mistake gives an error and leaves nothing. */
#include <pthread.h>
#include <unistd.h>

#include "libgguf/public/ggufkit.h"
#include "quant/kernels/values.h"
#include "tests/unit/check.h"

#define EXPECT(condition) check_that(t, (condition), "line %d: %s", __LINE__, #condition)

static const char *const PATH = "model.gguf";
static const uint64_t SHAPE[] = { 2, 3 };
static const float VALUES[] = { 1, 2, 3, 4, 5, 6 };

static bool write_sample(const char *path, uint32_t flags, ggufkit_error **error) {
    ggufkit_writer *w = ggufkit_writer_open(path, flags, error);
    if (!w) return false;
    ggufkit_writer_set_string(w, "text", "first", NULL);
    ggufkit_writer_set_item(w, "general.alignment", GGUFKIT_KIND_U32, &(uint32_t){ 64 }, NULL);
    ggufkit_writer_set_item(w, "huge", GGUFKIT_KIND_U64, &(uint64_t){ UINT64_MAX }, NULL);
    ggufkit_writer_set_item(w, "yes", GGUFKIT_KIND_BOOL, &(bool){ true }, NULL);
    ggufkit_writer_set_items(w, "numbers", GGUFKIT_KIND_I16, (int16_t[]){ 7, -8 }, 2, NULL);
    ggufkit_writer_set_items(w, "none", GGUFKIT_KIND_F64, NULL, 0, NULL);
    ggufkit_writer_set_strings(w, "words", (const char *[]){ "a\0b", "cd" }, (size_t[]){ 3, 1 }, 2, NULL);
    ggufkit_writer_set_string(w, "text", "second", NULL);
    ggufkit_writer_add_tensor(w, "matrix", GGUFKIT_TYPE_F32, SHAPE, 2, NULL);
    ggufkit_writer_add_tensor(w, "vector", GGUFKIT_TYPE_F32, SHAPE, 1, NULL);
    ggufkit_writer_append(w, "matrix", VALUES, 2 * sizeof(float), NULL);
    ggufkit_writer_append(w, "vector", VALUES, 2 * sizeof(float), NULL);
    ggufkit_writer_append(w, "matrix", VALUES + 2, 4 * sizeof(float), NULL);
    bool ok = ggufkit_writer_commit(w, error);
    ggufkit_writer_close(w);
    return ok;
}

static void expect_error(check *t, ggufkit_error **error, ggufkit_status status, const char *words) {
    check_that(t, ggufkit_error_status(*error) == status && strstr(ggufkit_error_message(*error), words),
               "\"%s\" is not the error about \"%s\"", ggufkit_error_message(*error), words);
    ggufkit_error_free(*error);
    *error = NULL;
}

static ggufkit_file *open_sample(check *t) {
    ggufkit_file *file = write_sample(PATH, GGUFKIT_WRITE_REPLACE, NULL) ? ggufkit_open(PATH, NULL) : NULL;
    if (!EXPECT(file != NULL)) abort();
    return file;
}

static void check_keys(check *t) {
    ggufkit_file *file = open_sample(t);
    const ggufkit_value *numbers = ggufkit_key_named(file, "numbers"),
                        *huge = ggufkit_key_named(file, "huge"), *words = ggufkit_key_named(file, "words"),
                        *absent = ggufkit_key_named(file, "absent");
    int64_t integer = 0;
    double real = 0;
    bool flag = false;
    size_t size = 0;
    EXPECT(ggufkit_key_count(file) == 7 && !ggufkit_key_name(file, 7) && !ggufkit_key_value(file, 7));
    EXPECT(strcmp(ggufkit_key_name(file, 0), "text") == 0);
    EXPECT(strcmp(ggufkit_value_string(ggufkit_key_value(file, 0), 0, NULL), "second") == 0);
    EXPECT(ggufkit_value_is_array(numbers) && !ggufkit_value_is_array(huge));
    EXPECT(ggufkit_value_kind(numbers) == GGUFKIT_KIND_I16 && ggufkit_value_count(numbers) == 2);
    EXPECT(ggufkit_value_int(numbers, 1, &integer) && integer == -8);
    EXPECT(!ggufkit_value_int(numbers, 2, &integer) && !ggufkit_value_int(huge, 0, &integer) &&
           integer == -8);
    EXPECT(ggufkit_value_real(huge, 0, &real) && real == 0x1p64);
    EXPECT(ggufkit_value_bool(ggufkit_key_named(file, "yes"), 0, &flag) && flag);
    EXPECT(memcmp(ggufkit_value_items(numbers, GGUFKIT_KIND_I16), (int16_t[]){ 7, -8 }, 4) == 0);
    EXPECT(!ggufkit_value_items(numbers, GGUFKIT_KIND_U16) &&
           !ggufkit_value_items(words, GGUFKIT_KIND_STRING));
    EXPECT(memcmp(ggufkit_value_string(words, 0, &size), "a\0b", 4) == 0 && size == 3);
    EXPECT(strcmp(ggufkit_value_string(words, 1, NULL), "c") == 0 && !ggufkit_value_nested(words, 0));
    EXPECT(!absent && !ggufkit_value_count(absent) && !ggufkit_value_string(absent, 0, NULL));
    EXPECT(!ggufkit_value_int(absent, 0, &integer) && !ggufkit_value_real(absent, 0, &real));
    ggufkit_close(file);
    unlink(PATH);
}

static void check_tensors(check *t) {
    ggufkit_file *file = open_sample(t), *other = open_sample(t);
    const ggufkit_tensor *matrix = ggufkit_tensor_named(file, "matrix");
    ggufkit_error *error = NULL;
    float rows[4] = { 0 };
    EXPECT(ggufkit_tensor_count(file) == 2 && matrix == ggufkit_tensor_at(file, 0) &&
           !ggufkit_tensor_at(file, 2));
    EXPECT(ggufkit_tensor_rank(matrix) == 2 && ggufkit_tensor_rows(matrix) == 3);
    EXPECT(ggufkit_tensor_shape(matrix, 0) == 2 && ggufkit_tensor_shape(matrix, 9) == 1);
    EXPECT(ggufkit_read_rows(file, matrix, 1, 2, rows, sizeof rows, &error) && !error);
    check_same(t, rows, VALUES + 2, sizeof rows, "what was written");
    EXPECT(!ggufkit_read_rows(file, matrix, 2, 2, rows, sizeof rows, &error));
    EXPECT(!ggufkit_open("absent.gguf", &error)); /* The first error stays. */
    expect_error(t, &error, GGUFKIT_ERROR_ARGUMENT, "model.gguf: tensor matrix: it has only 3 rows");
    EXPECT(!ggufkit_read_rows(file, matrix, 0, 3, rows, sizeof rows, &error));
    expect_error(t, &error, GGUFKIT_ERROR_ARGUMENT, "do not fit in 16 bytes");
    EXPECT(!ggufkit_read_rows(other, matrix, 0, 1, rows, sizeof rows, &error));
    expect_error(t, &error, GGUFKIT_ERROR_ARGUMENT, "not one of this file's");
    EXPECT(!ggufkit_open("absent.gguf", &error));
    expect_error(t, &error, GGUFKIT_ERROR_IO, "absent.gguf");
    ggufkit_close(file);
    ggufkit_close(other);
    unlink(PATH);
}

static void check_decoding(check *t) {
    ggufkit_error *error = NULL;
    for (ggufkit_type type = 0, named; type <= GGUF_DTYPE_COUNT; type++) {
        size_t count = 3 * ggufkit_type_block_values(type), size = 3 * ggufkit_type_block_bytes(type);
        float got[3 * 256], wanted[3 * 256];
        const uint8_t *blocks = check_bytes(t, size + 1) + 1;
        check_subject(t, "type %u", (unsigned)type);
        if (!ggufkit_type_name(type)) {
            EXPECT(!count && !ggufkit_decode(type, blocks, 0, got, 0, &error));
            expect_error(t, &error, GGUFKIT_ERROR_UNSUPPORTED, "no known type");
            continue;
        }
        EXPECT(ggufkit_type_named(ggufkit_type_name(type), &named) && named == type);
        EXPECT(ggufkit_decode(type, blocks, size, got, count, NULL));
        quant_decode((gguf_dtype)type, blocks, wanted, count);
        size_t same = 0;
        for (size_t i = 0; i < count; i++) same += got[i] == wanted[i] || (isnan(got[i]) && isnan(wanted[i]));
        EXPECT(same == count);
        EXPECT(!ggufkit_decode(type, blocks, size, got, count - 1, NULL));
        EXPECT(!ggufkit_decode(type, blocks, size - 1, got, count, NULL));
    }
    check_release(t);
}

static ggufkit_writer *start_matrix(void) {
    ggufkit_writer *w = ggufkit_writer_open("refused.gguf", 0, NULL);
    ggufkit_writer_add_tensor(w, "matrix", GGUFKIT_TYPE_F32, SHAPE, 2, NULL);
    return w;
}

static void expect_refusal(check *t, ggufkit_writer *w, ggufkit_status status, const char *words) {
    ggufkit_error *error = NULL;
    EXPECT(!ggufkit_writer_commit(w, &error));
    expect_error(t, &error, status, words);
    ggufkit_writer_close(w);
    EXPECT(access("refused.gguf", F_OK) != 0);
}

static void check_mistakes(check *t) {
    ggufkit_writer *w;
    EXPECT(ggufkit_writer_append(w = start_matrix(), "matrix", VALUES, 8, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_ARGUMENT, "tensor matrix: its rows were not each written");
    EXPECT(!ggufkit_writer_append(w = start_matrix(), "matrix", VALUES, 12, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_ARGUMENT, "not whole rows");
    EXPECT(!ggufkit_writer_append(w = start_matrix(), "other", VALUES, 8, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_ARGUMENT, "never added");
    EXPECT(ggufkit_writer_append(w = start_matrix(), "matrix", VALUES, sizeof VALUES, NULL));
    EXPECT(!ggufkit_writer_append(w, "matrix", VALUES, 8, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_ARGUMENT, "only 3 rows");
    EXPECT(ggufkit_writer_append(w = start_matrix(), "matrix", VALUES, sizeof VALUES, NULL));
    EXPECT(!ggufkit_writer_set_string(w, "late", "", NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_ARGUMENT, "before the first rows");
    EXPECT(!ggufkit_writer_add_tensor(w = start_matrix(), "matrix", GGUFKIT_TYPE_F16, SHAPE, 1, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_FORMAT, "two tensors");
    EXPECT(!ggufkit_writer_add_tensor(w = start_matrix(), "blocks", GGUF_Q4_K, SHAPE, 2, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_FORMAT, "blocks of 256");
    EXPECT(!ggufkit_writer_set_item(w = start_matrix(), "key", 99, VALUES, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_ARGUMENT, "key key: kind 99");
    EXPECT(!ggufkit_writer_set_item(w = start_matrix(), "general.alignment", GGUFKIT_KIND_U64, SHAPE, NULL));
    expect_refusal(t, w, GGUFKIT_ERROR_UNSUPPORTED, "u32");

    ggufkit_error *error = NULL;
    EXPECT(write_sample(PATH, GGUFKIT_WRITE_REPLACE, NULL) && !write_sample(PATH, 0, &error));
    expect_error(t, &error, GGUFKIT_ERROR_ARGUMENT, "GGUFKIT_WRITE_REPLACE");
    EXPECT(!write_sample("flags.gguf", 2, &error));
    expect_error(t, &error, GGUFKIT_ERROR_UNSUPPORTED, "flags");
    unlink(PATH);
}

static void *write_often(void *path) {
    bool ok = true;
    for (int i = 0; ok && i < 10; i++) ok = write_sample(path, 0, NULL) && unlink(path) == 0;
    return ok ? path : NULL;
}

static void check_writers_in_two_threads(check *t) {
    pthread_t thread;
    void *result = NULL;
    if (!EXPECT(pthread_create(&thread, NULL, write_often, "theirs.gguf") == 0)) return;
    EXPECT(write_often("ours.gguf") != NULL);
    EXPECT(pthread_join(thread, &result) == 0 && result);
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { check_keys, check_tensors, check_mistakes,
                                           check_writers_in_two_threads, check_decoding };
    return check_main_in_empty_folder(argc, argv, suites, GGUF_COUNT_OF(suites));
}
