#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/shards.h"
#include "tests/support/refusal.h"
#include "tests/support/tensor_file.h"

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"

#define ENTRY(dtype, shape, offsets) "{'dtype': '" dtype "', 'shape': " shape ", 'data_offsets': " offsets "}"
#define MATRIX ENTRY("BF16", "[2, 3]", "[0, 12]")
#define NUMBER ENTRY("I32", "[]", "[12, 16]")

static const char SAMPLE[] = "{'matrix': " MATRIX ", 'number': " NUMBER "}";

enum {
    SAMPLE_BYTES = 16
};

static void assert_refused(const char *directory, const char *words) {
    struct error error;
    assert_outcome(shards_open(DIRECTORY_SOURCE(directory), &error), &error, words);
}

static void one_file_opens_by_its_stem(void **state) {
    struct error error;
    assert_false(shards_has_stem(DIRECTORY_SOURCE(*state), "head"));
    assert_null(shards_open_stem(DIRECTORY_SOURCE(*state), "head", &error));
    assert_non_null(strstr(error.message, "has no head.safetensors or head.bin"));

    folder_put(*state, "head.bin", "not preferred", 13);
    assert_true(shards_has_stem(DIRECTORY_SOURCE(*state), "head"));
    tensor_file_put(*state, "head.safetensors", SAMPLE, NULL, SAMPLE_BYTES);
    struct shards *shards = shards_open_stem(DIRECTORY_SOURCE(*state), "head", &error);
    enum dtype dtype;
    assert_true(stored_float_dtype(&dtype, shards_take(shards, "matrix"), &error));
    assert_int_equal(dtype, DTYPE_BF16);
    assert_null(shards_peek(shards, "matrix"));
    assert_false(stored_float_dtype(&dtype, shards_peek(shards, "number"), &error));
    assert_non_null(strstr(error.message, "number is stored as I32"));
    assert_string_equal(shards_left_over(shards), "number");
    shards_close(shards);
}

static void an_index_names_only_files_of_its_folder(void **state) {
    static const char *const cases[][2] = {
        {"{\"weight_map\": {\"a\": \"../model.safetensors\"}}", "must be a plain name"},
        {"{\"weight_map\": {\"a\": \"/model.safetensors\"}}", "must be a plain name"},
        {"{\"weight_map\": {\"a\": \"..\"}}", "must be a plain name"},
        {"{\"weight_map\": {\"a\": 1}}", "must be a plain name"},
        {"{\"weight_map\": []}", "weight_map must be"},
        {"{\"weight_map\": {\"a\": \"absent\"}}", "absent: No such file or directory"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        folder_put_text(*state, INDEX, cases[i][0]);
        assert_refused(*state, cases[i][1]);
    }
}

static void a_file_that_is_not_the_weights_is_named_for_what_it_is(void **state) {
    struct buffer file = tensor_file_bytes(SAMPLE, NULL, SAMPLE_BYTES);
    assert_refused(*state, "has no model.safetensors or");
    folder_put(*state, "tiny.gguf", "GGUF", 4);
    assert_refused(*state, "give --model the GGUF file itself");

    char *path = memory_format("%s/" WEIGHTS, (char *)*state);
    assert_int_equal(mkfifo(path, 0600), 0);
    assert_refused(*state, "not a regular file");
    assert_int_equal(remove(path), 0);
    free(path);

    static const char *const texts[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "run `git lfs pull`"},
        {"<!DOCTYPE html>", "does not start with a safetensors header"},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        folder_put_text(*state, WEIGHTS, texts[i][0]);
        assert_refused(*state, texts[i][1]);
    }
    const size_t cuts[] = {
        0, 7, 8, file.length - SAMPLE_BYTES - 1, file.length - SAMPLE_BYTES, file.length - 1};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        folder_put(*state, WEIGHTS, file.data, cuts[i]);
        assert_refused(*state, "it is truncated");
    }
    buffer_free(&file);
}

static void every_part_of_a_header_is_checked(void **state) {
    static const char *const cases[][2] = {
        {"[]", "not a JSON object"},
        {"{'a': " ENTRY("F32", "[2]", "[0, 8]") ", 'a': " ENTRY("F32", "[2]", "[0, 8]") "}",
         "distinct names"},
        {"{'a': 1}", "tensor a: it has no dtype"},
        {"{'a': " ENTRY("F4", "[8]", "[0, 8]") "}", "dtype \"F4\" is not supported"},
        {"{'a': " ENTRY("F32", "[-2]", "[0, 8]") "}", "shape is not valid"},
        {"{'a': " ENTRY("F32", "[4294967298]", "[0, 8]") "}", "shape is not valid"},
        {"{'a': " ENTRY("F32", "[1073741824, 1073741824, 4]", "[0, 0]") "}", "shape is not valid"},
        {"{'a': " ENTRY("F32", "[1, 1, 1, 1, 1, 1, 1, 1, 2]", "[0, 8]") "}", "shape is not valid"},
        {"{'a': " ENTRY("F32", "[3]", "[0, 8]") "}", "data_offsets do not match"},
        {"{'a': " ENTRY("F32", "[2]", "[-8, 0]") "}", "data_offsets do not match"},
        {"{'a': " ENTRY("F32", "[2]", "[8, 0]") "}", "data_offsets do not match"},
        {"{'a': " ENTRY("F32", "[1]", "[4, 8]") "}", "follows a gap"},
        {"{'a': " ENTRY("F32", "[2]", "[0, 8]") ", 'b': " ENTRY("F32", "[1]", "[4, 8]") "}", "overlaps"},
        {"{'a': " ENTRY("F32", "[1]", "[0, 4]") "}", "4 bytes follow its last tensor"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tensor_file_put(*state, WEIGHTS, cases[i][0], NULL, 8);
        assert_refused(*state, cases[i][1]);
    }
}

static bool reads_within_bounds(const char *bytes, size_t size) {
    struct stored_list list = {0};
    struct error error;
    bool valid = safetensors_read(&list, bytes, size, &error);
    for (size_t i = 0; valid && i < list.count; i++) {
        const struct stored_tensor *tensor = &list.tensors[i];
        size_t tensor_size = stored_type_bytes(tensor->type);
        for (int axis = 0; axis < tensor->rank; axis++) {
            tensor_size *= tensor->shape[axis];
        }
        assert_true(tensor->data >= bytes && tensor->data + tensor_size <= bytes + size);
    }
    stored_list_free(&list);
    return valid;
}

static void mutated_headers_are_refused_or_sound(void **state) {
    (void)state;
    static const char replacements[] = "0123456789-.e,:[]{}\" \\\xFF";
    struct buffer file = tensor_file_bytes(SAMPLE, NULL, SAMPLE_BYTES);
    unsigned short random[3] = {7};
    int sound = 0;
    for (int round = 0; round < 10000; round++) {
        char *mutant = memory_copy(file.data, file.length);
        for (long edits = 1 + nrand48(random) % 2; edits > 0; edits--) {
            size_t at = nrand48(random) % (file.length - SAMPLE_BYTES);
            mutant[at] = replacements[nrand48(random) % sizeof replacements];
        }
        sound += reads_within_bounds(mutant, file.length);
        free(mutant);
    }
    assert_in_range(sound, 100, 5000);
    buffer_free(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(one_file_opens_by_its_stem),
        IN_A_FOLDER(an_index_names_only_files_of_its_folder),
        IN_A_FOLDER(a_file_that_is_not_the_weights_is_named_for_what_it_is),
        IN_A_FOLDER(every_part_of_a_header_is_checked),
        cmocka_unit_test(mutated_headers_are_refused_or_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
