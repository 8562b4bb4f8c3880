#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "tokenizer/detokenizer.h"

/* The JSON here has ' for ". */
#define MODEL "'model': {'vocab': {'a': 0}, 'merges': []}"
#define SPLIT(expression)                                                                                    \
    "{" MODEL ", 'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated',"                                 \
    "'pattern': {'Regex': '" expression "'}}}"

static const char BYTE_LEVEL[] =
    "{'added_tokens': [{'content': '<s>', 'special': true}, {'content': '<t>'}],"
    " 'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false},"
    " 'decoder': {'type': 'ByteLevel'},"
    " 'model': {'type': 'BPE', 'ignore_merges': true,"
    "   'vocab': {'a': 0, 'b': 1, 'aa': 2, 'ab': 3, '<': 4, 's': 5, '>': 6, '<s': 7, '<s>': 8, 'Ā': 9,"
    "             'â': 10, 'Ĥ': 11, '¬': 12, 'bb': 13},"
    "   'merges': ['a b', ['a', 'a'], '< s', '<s >']}}";

static const char SENTENCEPIECE[] =
    "{'added_tokens': [{'content': '<s>', 'special': true, 'normalized': true}],"
    " 'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFC'}, {'type': 'Prepend', 'prepend': "
    "'▁'},"
    "   {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
    " 'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'<s>': {'ids': [1]}},"
    "   'single': [{'SpecialToken': {'id': '<s>'}}, {'Sequence': {'id': 'A'}}]},"
    " 'decoder': {'type': 'Sequence', 'decoders': ["
    "   {'type': 'Replace', 'pattern': {'String': '▁'}, 'content': ' '}, {'type': 'ByteFallback'},"
    "   {'type': 'Fuse'}, {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]},"
    " 'model': {'unk_token': '<unk>', 'fuse_unk': true, 'byte_fallback': true, 'merges': ['▁ a'],"
    "   'vocab': {'<unk>': 0, '<s>': 1, '\\u2581': 2, 'a': 3, '▁a': 4, '<0xC3>': 5, '<0xA9>': 6}}}";

static struct tokenizer *load_bytes(const char *json, size_t length, struct error *error) {
    char directory[] = "/tmp/sluice-tokenizer-XXXXXX";
    assert_non_null(mkdtemp(directory));
    char *path = memory_format("%s/tokenizer.json", directory);
    FILE *file = fopen(path, "w");
    for (size_t i = 0; i < length; i++) {
        fputc(json[i] == '\'' ? '"' : json[i], file);
    }
    fclose(file);
    struct tokenizer *tokenizer = tokenizer_load(DIRECTORY_SOURCE(directory), error);
    unlink(path);
    rmdir(directory);
    free(path);
    return tokenizer;
}

static struct tokenizer *load(const char *json) {
    struct error error;
    struct tokenizer *tokenizer = load_bytes(json, strlen(json), &error);
    if (!tokenizer) {
        fail_msg("%s", error.message);
    }
    return tokenizer;
}

static void assert_encodes(const struct tokenizer *tokenizer, struct encoding encoding,
                           const char *expected) {
    encoding.length = encoding.length ? encoding.length : strlen(encoding.text);
    struct tokens tokens = {0};
    struct error error;
    assert_true(tokenizer_encode(tokenizer, &tokens, &encoding, &error));
    struct buffer ids = {0};
    for (size_t i = 0; i < tokens.count; i++) {
        buffer_format(&ids, i == 0 ? "%d" : " %d", tokens.ids[i]);
    }
    assert_string_equal(buffer_text(&ids), expected);
    buffer_free(&ids);
    tokens_free(&tokens);
}

#define LIST(...) (&(struct tokens){(int32_t[]){__VA_ARGS__}, COUNT_OF(((int32_t[]){__VA_ARGS__}))})

/* `expected` has a bar after what each token settles, and then what the end does. */
static void assert_streams(const struct tokenizer *tokenizer, const struct tokens *prompt,
                           const struct tokens *answer, const char *expected) {
    struct detokenizer *detokenizer = detokenizer_new(tokenizer, prompt, true);
    struct buffer text = {0};
    for (size_t i = 0; i < answer->count; i++) {
        detokenizer_push(detokenizer, &text, answer->ids[i]);
        buffer_append_text(&text, "|");
    }
    detokenizer_finish(detokenizer, &text);
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
    detokenizer_free(detokenizer);
}

static void merges_go_by_rank_and_then_from_the_left(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(BYTE_LEVEL);
    assert_encodes(tokenizer, (struct encoding){"aab"}, "0 3");
    assert_encodes(tokenizer, (struct encoding){"aaaaa"}, "2 2 0");
    assert_encodes(tokenizer, (struct encoding){"bb"}, "13");
    assert_encodes(tokenizer, (struct encoding){"bbb"}, "1 1 1");
    assert_encodes(tokenizer, (struct encoding){"a\0a", 3}, "0 9 0");
    assert_encodes(tokenizer, (struct encoding){""}, "");
    tokenizer_free(tokenizer);
}

static void a_user_cannot_spell_a_special_token_even_through_merges(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(BYTE_LEVEL);
    assert_encodes(tokenizer, (struct encoding){"<s>a<s>", .from_user = "\0\0\0\1\0\0\0"}, "8 0 8");
    assert_encodes(tokenizer, (struct encoding){"<s>", .from_user = "\0\0\1"}, "7 6");
    assert_encodes(tokenizer, (struct encoding){"<t>", .from_user = "\1\1\1"}, "14");
    tokenizer_free(tokenizer);
}

static void marks_follow_user_text_through_the_normalizer(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    assert_encodes(tokenizer, (struct encoding){"<s>e\u0301", .from_user = "\0\0\0\1\1\1"}, "1 5 6");
    assert_encodes(tokenizer, (struct encoding){"a <s>", .from_user = "\0\0\0\1\0"}, "4 2 0");
    assert_encodes(tokenizer, (struct encoding){"a a", .add_special_tokens = true}, "1 4 4");
    tokenizer_free(tokenizer);
}

static void a_failed_encoding_leaves_the_list_as_it_was(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(BYTE_LEVEL);
    struct tokens tokens = {0};
    struct error error;
    struct encoding encoding = {"ababab", 6, .max_tokens = 3};
    assert_true(tokenizer_encode(tokenizer, &tokens, &encoding, &error));
    assert_true(tokenizer_encode(tokenizer, &tokens, &encoding, &error));
    encoding.max_tokens = 2;
    assert_false(tokenizer_encode(tokenizer, &tokens, &encoding, &error));
    assert_int_equal(error.code, ERROR_CONTEXT_LENGTH_EXCEEDED);
    assert_false(tokenizer_encode(tokenizer, &tokens, &(struct encoding){"a\xE2\x82", 3}, &error));
    assert_int_equal(error.code, ERROR_INVALID_REQUEST);
    assert_int_equal(tokens.count, 6);
    tokens_free(&tokens);
    tokenizer_free(tokenizer);
}

static void tokens_are_found_and_spelt(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    assert_int_equal(tokenizer_size(tokenizer), 7);
    assert_int_equal(tokenizer_find(tokenizer, "<s>"), 1);
    assert_int_equal(tokenizer_find(tokenizer, "b"), -1);
    struct buffer bytes = {0};
    const int32_t ids[] = {4, 7, -1, 5};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        tokenizer_token_bytes(tokenizer, &bytes, ids[i]);
    }
    assert_string_equal(bytes.data, " a\xC3");
    buffer_free(&bytes);
    tokenizer_free(tokenizer);
}

static void a_character_is_streamed_once_it_is_whole(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(BYTE_LEVEL);
    assert_streams(tokenizer, LIST(0), LIST(10, 11, 8, 12, 0), "|||€|a|");
    assert_streams(tokenizer, LIST(0), LIST(10, 11, 0, 12, 99, 10), "||\uFFFDa|\uFFFD|||\uFFFD");
    tokenizer_free(tokenizer);
}

static void only_the_start_of_a_text_loses_its_space(void **state) {
    (void)state;
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    assert_streams(tokenizer, LIST(1), LIST(4, 4), "a| a|");
    assert_streams(tokenizer, LIST(1, 4), LIST(4, 5, 6, 3, 5), " a|||éa||\uFFFD");
    tokenizer_free(tokenizer);
}

static const struct {
    const char *json;
    const char *complaint;
} UNUSABLE[] = {
    {"", "line 1: the file is cut short"},
    {"version https://git-lfs.github.com/spec/v1", "run `git lfs pull`"},
    {"[]", "line 1: expected '{'"},
    {"{" MODEL "}\n}", "line 2: expected the end"},
    {"{'decoder':\n nul}", "line 2: invalid JSON"},
    {"{}", "model: \"merges\" is missing"},
    {"{'model': {'merges': []}}", "\"vocab\" is missing"},
    {"{'model': {'type': 'Unigram', 'vocab': [['a', 0.0]]}}", "\"Unigram\" is not supported"},
    {"{'model': {'dropout': 0.1}}", "\"dropout\" is not supported"},
    {"{'model': {'end_of_word_suffix': '</w>'}}", "\"end_of_word_suffix\" is not supported"},
    {"{'model': {'vocab': {'a': -1}}}", "id from 0 to 4194303 for the token \"a\""},
    {"{'model': {'vocab': {'a': 99999999999999999999}}}", "id from 0 to"},
    {"{'model': {'vocab': {'a': 0, 'b': 0}}}", "two tokens have the id 0"},
    {"{'model': {'vocab': {'\xFF': 0}}}", "expected UTF-8"},
    {"{'model': {'vocab': {'a': 0}, 'merges': ['a a']}}", "merges[0]: \"aa\" is not in the vocabulary"},
    {"{'model': {'vocab': {'a': 0}, 'merges': ['aa']}}", "a space between"},
    {"{'model': {'vocab': {'a': 0}, 'merges': [], 'unk_token': '?'}}", "unk_token \"?\""},
    {"{" MODEL ", 'added_tokens': [{'id': 1}]}", "added_tokens[0]: Object item not found: content"},
    {"{" MODEL ", 'normalizer': {'type': 'Precompiled'}}", "normalizer: the type \"Precompiled\""},
    {"{" MODEL ", 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Whitespace'}]}}",
     "pre_tokenizer: the type \"Whitespace\""},
    {"{" MODEL ", 'post_processor': {'type': 'BertProcessing'}}", "the type \"BertProcessing\""},
    {"{" MODEL ", 'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'s': {'ids': [1]}},"
     "'single': [{'SpecialToken': {'id': 's'}}]}}",
     "an id of \"s\" is not in the vocabulary"},
    {"{" MODEL ", 'decoder': {'type': 'WordPiece'}}", "decoder: the type \"WordPiece\""},
    {"{" MODEL ", 'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Fuse'}, {'type': 'ByteFallback'}]}}",
     "ByteFallback: it is not supported at this place"},
    {"{" MODEL ", 'decoder': {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'last'}}",
     "\"last\""},
    {SPLIT("(a"), "the pattern is invalid"},
    {SPLIT("[a-z&&[^b]]"), "syntax at \"&&"},
    {SPLIT("a{1,3}+"), "syntax at \"{1,3}+"},
    {SPLIT("\\\\h"), "syntax at \"\\h"},
    {SPLIT("\\\\p{Thai}"), "syntax at \"\\p{Thai}"},
    {SPLIT("\\\\xc3\\\\xa9"), "syntax at \"\\xc3"},
    {SPLIT("(?m:.)"), "syntax at \"(?m"},
};

static void unusable_files_are_refused_with_the_cause(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(UNUSABLE); i++) {
        struct error error;
        assert_null(load_bytes(UNUSABLE[i].json, strlen(UNUSABLE[i].json), &error));
        assert_int_equal(error.code, ERROR_SETUP);
        if (!strstr(error.message, "/tokenizer.json: ") || !strstr(error.message, UNUSABLE[i].complaint)) {
            fail_msg("%s gave: %s", UNUSABLE[i].json, error.message);
        }
    }
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    for (size_t length = 0; length < strlen(BYTE_LEVEL); length++) {
        struct error error;
        assert_null(load_bytes(BYTE_LEVEL, length, &error));
        assert_int_equal(error.code, ERROR_SETUP);
    }
}

static void a_file_with_any_byte_damaged_is_refused_or_usable(void **state) {
    (void)state;
    for (size_t at = 0; at < strlen(SENTENCEPIECE); at++) {
        char *damaged = memory_copy_text(SENTENCEPIECE);
        damaged[at] ^= 1 << at % 4;
        struct error error = {0};
        struct tokenizer *tokenizer = load_bytes(damaged, strlen(SENTENCEPIECE), &error);
        struct tokens tokens = {0};
        struct encoding encoding = {"a é<s>", strlen("a é<s>"), .add_special_tokens = true};
        assert_true(tokenizer ? tokenizer_encode(tokenizer, &tokens, &encoding, &error)
                              : error.code == ERROR_SETUP);
        tokens_free(&tokens);
        tokenizer_free(tokenizer);
        free(damaged);
    }
}

static void a_byte_order_mark_and_crlf_change_nothing(void **state) {
    (void)state;
    struct tokenizer *clean = load("{" MODEL "}");
    struct tokenizer *saved = load("\xEF\xBB\xBF{\r\n" MODEL "\r\n}\r\n");
    struct digest fingerprints[] = {tokenizer_fingerprint(clean), tokenizer_fingerprint(saved)};
    assert_memory_equal(&fingerprints[0], &fingerprints[1], sizeof(struct digest));
    tokenizer_free(clean);
    tokenizer_free(saved);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_go_by_rank_and_then_from_the_left),
        cmocka_unit_test(a_user_cannot_spell_a_special_token_even_through_merges),
        cmocka_unit_test(marks_follow_user_text_through_the_normalizer),
        cmocka_unit_test(a_failed_encoding_leaves_the_list_as_it_was),
        cmocka_unit_test(tokens_are_found_and_spelt),
        cmocka_unit_test(a_character_is_streamed_once_it_is_whole),
        cmocka_unit_test(only_the_start_of_a_text_loses_its_space),
        cmocka_unit_test(unusable_files_are_refused_with_the_cause),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
        cmocka_unit_test(a_file_with_any_byte_damaged_is_refused_or_usable),
        cmocka_unit_test(a_byte_order_mark_and_crlf_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
