/* tokenizer_encode: each stage hands its pieces straight to the next, so a limit stops them all early. */
#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/pipeline.h"

enum {
    MAX_TEXT_MIB = 64 /* keeps positions within 31 bits, however the text grows on its way */
};

struct encoder {
    const struct tokenizer *tokenizer;
    struct pattern_scratch *scratch;
    struct merge_scratch merge_scratch;
    struct tokens *out;
    size_t max_tokens;
    size_t max_count; /* of `out`, which may have begun with tokens */
    struct error *error;
};

static bool fail_too_long(struct encoder *encoder) {
    return error_set(encoder->error, ERROR_CONTEXT_LENGTH_EXCEEDED, "the prompt has more than %zu tokens",
                     encoder->max_tokens);
}

static bool take_tokens(struct encoder *encoder, const int32_t *ids, size_t count) {
    tokens_append(encoder->out, ids, count);
    return encoder->out->count <= encoder->max_count || fail_too_long(encoder);
}

static bool take_added_token(void *encoder, int32_t id) {
    return take_tokens(encoder, &id, 1);
}

static bool take_word(void *context, struct piece word) {
    struct encoder *encoder = context;
    return bpe_encode(&encoder->tokenizer->bpe, &encoder->merge_scratch, encoder->out, word,
                      encoder->max_count) ||
           fail_too_long(encoder);
}

static bool take_plain_text(void *context, struct piece piece) {
    struct encoder *encoder = context;
    return pretokenizer_run(&encoder->tokenizer->pretokenizer, encoder->scratch, piece,
                            (struct piece_sink){take_word, encoder});
}

static bool take_normalized_text(void *context, struct piece piece) {
    struct encoder *encoder = context;
    return added_tokens_split(&encoder->tokenizer->added.normalized, piece,
                              (struct piece_sink){take_plain_text, encoder}, take_added_token);
}

static bool take_raw_text(void *context, struct piece piece) {
    struct encoder *encoder = context;
    return normalizer_run(&encoder->tokenizer->normalizer, encoder->scratch, piece,
                          (struct piece_sink){take_normalized_text, encoder});
}

static bool encode(struct encoder *encoder, const struct encoding *encoding) {
    static const struct postprocessor nothing_around = {0};
    const struct tokenizer *tokenizer = encoder->tokenizer;
    const struct postprocessor *around =
        encoding->add_special_tokens ? &tokenizer->postprocessor : &nothing_around;
    struct piece whole = {encoding->text, encoding->length, encoding->from_user, .at_start = true};
    return take_tokens(encoder, around->before.ids, around->before.count) &&
           added_tokens_split(&tokenizer->added.raw, whole, (struct piece_sink){take_raw_text, encoder},
                              take_added_token) &&
           take_tokens(encoder, around->after.ids, around->after.count);
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct tokens *out, const struct encoding *encoding,
                      struct error *error) {
    if (encoding->length > (size_t)MAX_TEXT_MIB << 20) {
        return error_set(error, ERROR_CONTEXT_LENGTH_EXCEEDED, "the prompt is larger than %d MiB",
                         MAX_TEXT_MIB);
    }
    if (!text_is_valid(encoding->text, encoding->length)) {
        return error_set(error, ERROR_INVALID_REQUEST, "the prompt is not valid UTF-8");
    }
    size_t first = out->count;
    struct encoder encoder = {
        .tokenizer = tokenizer,
        .scratch = pattern_scratch_new(error),
        .out = out,
        .max_tokens = encoding->max_tokens,
        .max_count = encoding->max_tokens > 0 ? first + encoding->max_tokens : SIZE_MAX,
        .error = error,
    };
    bool ok = encode(&encoder, encoding);
    if (!ok) {
        out->count = first;
    }
    merge_scratch_free(&encoder.merge_scratch);
    pattern_scratch_free(encoder.scratch);
    return ok;
}
