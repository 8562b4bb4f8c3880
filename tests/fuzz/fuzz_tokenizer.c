/* The first part is a text, to encode and decode. The others are a tokenizer's files. */
#include "base/text.h"
#include "hub/directory_source.h"
#include "tests/fuzz/harness.h"
#include "tokenizer/detokenizer.h"

static const char *const FILES[] = {"tokenizer.json", "tokenizer_config.json", "vocab.json",
                                    "merges.txt",     "added_tokens.json",     "special_tokens_map.json"};

enum {
    MAX_DECODED_IDS = 64
};

static void check_decoding(const struct tokenizer *tokenizer, const struct tokens *prompt,
                           const struct tokens *answer, bool skip_special_tokens) {
    struct detokenizer *detokenizer = detokenizer_new(tokenizer, prompt, skip_special_tokens);
    struct buffer text = {0};
    for (size_t i = 0; i < answer->count; i++) {
        detokenizer_push(detokenizer, &text, answer->ids[i]);
        harness_check_text(text.data, text.length);
        buffer_truncate(&text, 0);
    }
    detokenizer_finish(detokenizer, &text);
    harness_check_text(text.data, text.length);
    buffer_free(&text);
    detokenizer_free(detokenizer);
}

/* Ids that no encoding gives, up to one that is past the vocabulary. */
static void check_any_ids(const struct tokenizer *tokenizer, const struct tokens *prompt) {
    struct tokens answer = {0};
    for (int id = 0; id <= MIN(tokenizer_size(tokenizer), MAX_DECODED_IDS); id++) {
        tokens_push(&answer, id);
    }
    check_decoding(tokenizer, prompt, &answer, true);
    tokens_free(&answer);
}

/* A limit of exactly as many tokens as the text has must change nothing. */
static void check_limit(const struct tokenizer *tokenizer, struct encoding encoding,
                        const struct tokens *whole) {
    struct tokens limited = {0};
    struct error error;
    encoding.max_tokens = whole->count;
    bool encoded = tokenizer_encode(tokenizer, &limited, &encoding, &error);
    assert(encoded && limited.count == whole->count);
    tokens_free(&limited);
}

static void check_encoding(const struct tokenizer *tokenizer, const struct encoding *encoding) {
    struct tokens tokens = {0};
    struct error error;
    if (tokenizer_encode(tokenizer, &tokens, encoding, &error)) {
        for (size_t i = 0; i < tokens.count; i++) {
            assert(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_size(tokenizer));
        }
        check_limit(tokenizer, *encoding, &tokens);
        check_decoding(tokenizer, &(struct tokens){0}, &tokens, false);
        check_any_ids(tokenizer, &tokens);
    } else {
        harness_check_error(&error, ERROR_INVALID_REQUEST);
    }
    tokens_free(&tokens);
}

static void check_text(const struct tokenizer *tokenizer, struct part bytes) {
    struct buffer text = {0};
    text_append_valid(&text, bytes.data, bytes.length);
    char *from_user = memory_new(text.length + 1, 1);
    memset(from_user, 1, text_cut(buffer_text(&text), text.length, text.length / 2));
    check_encoding(tokenizer, &(struct encoding){buffer_text(&text), text.length, NULL, true});
    check_encoding(tokenizer, &(struct encoding){buffer_text(&text), text.length, from_user, false});
    free(from_user);
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct part parts[1 + COUNT_OF(FILES)];
    harness_split(parts, COUNT_OF(parts), data, size);
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        harness_put_file(FILES[i], parts[1 + i]);
    }
    struct error error;
    struct tokenizer *tokenizer = tokenizer_load(DIRECTORY_SOURCE(harness_folder()), &error);
    if (tokenizer) {
        check_text(tokenizer, parts[0]);
    } else {
        harness_check_error(&error, ERROR_SETUP);
    }
    tokenizer_free(tokenizer);
    return 0;
}
