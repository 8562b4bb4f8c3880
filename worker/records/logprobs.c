#include "records/logprobs.h"

#include <math.h>

#include "base/text.h"
#include "protocol/json_text.h"

/* JSON has no infinity; OpenAI's API writes this for it. */
static const float LEAST_LOGPROB = -9999.0F;

static void append_logprob(struct buffer *out, const float *logprob) {
    if (logprob) {
        buffer_format(out, "\"logprob\":%.9g", fmaxf(*logprob, LEAST_LOGPROB));
    } else {
        buffer_append_text(out, "\"logprob\":null");
    }
}

/* Leaves the object open. */
static void begin_token(struct buffer *out, int32_t token, const float *logprob,
                        const struct tokenizer *tokenizer) {
    struct buffer bytes = {0};
    struct buffer text = {0};
    tokenizer_token_bytes(tokenizer, &bytes, token);
    text_append_valid(&text, bytes.data, bytes.length);
    buffer_append_text(out, "{\"token\":");
    json_text_append_string(out, buffer_text(&text), text.length);
    buffer_append_text(out, ",");
    append_logprob(out, logprob);
    buffer_append_text(out, ",\"bytes\":[");
    for (size_t i = 0; i < bytes.length; i++) {
        buffer_format(out, i == 0 ? "%d" : ",%d", (unsigned char)bytes.data[i]);
    }
    buffer_append_text(out, "]");
    buffer_free(&bytes);
    buffer_free(&text);
}

/* Leaves the object open. */
static void begin_entry(struct buffer *list, int32_t token, const float *logprob,
                        const struct token_logprob *top, int top_count, const struct tokenizer *tokenizer) {
    buffer_append_text(list, list->length > 0 ? "," : "");
    begin_token(list, token, logprob, tokenizer);
    buffer_append_text(list, ",\"top_logprobs\":[");
    for (int i = 0; i < top_count; i++) {
        buffer_append_text(list, i > 0 ? "," : "");
        begin_token(list, top[i].token, &top[i].logprob, tokenizer);
        buffer_append_text(list, "}");
    }
    buffer_append_text(list, "]");
}

void logprobs_append_entry(struct buffer *list, struct token_logprob token, const struct token_logprob *top,
                           int top_count, const struct tokenizer *tokenizer) {
    begin_entry(list, token.token, &token.logprob, top, top_count, tokenizer);
    buffer_append_text(list, "}");
}

void logprobs_append_echoed(struct buffer *list, const struct prompt_piece *piece,
                            const struct tokenizer *tokenizer) {
    const struct sample_result *result = piece->logprobs;
    if (result) {
        begin_entry(list, piece->tokens[0], &result->sampled.logprob, result->top,
                    piece->views.echoed.top_count, tokenizer);
    } else {
        begin_entry(list, piece->tokens[0], NULL, NULL, 0, tokenizer);
    }
    buffer_format(list, ",\"text_offset\":%d}", piece->text_offset);
}

static void append_ranked(struct buffer *out, struct token_logprob entry, int rank,
                          const struct tokenizer *tokenizer) {
    struct buffer bytes = {0};
    tokenizer_token_bytes(tokenizer, &bytes, entry.token);
    buffer_format(out, "\"%d\":{", entry.token);
    append_logprob(out, &entry.logprob);
    buffer_format(out, ",\"rank\":%d,\"decoded_token\":", rank);
    json_text_append_token(out, &bytes, false);
    buffer_append_text(out, "}");
    buffer_free(&bytes);
}

/* Among the likeliest, a token's rank is its place, so that equal ones do not share it. */
static int rank_of(const struct sample_result *result, int top_count) {
    for (int i = 0; i < top_count; i++) {
        if (result->top[i].token == result->sampled.token) {
            return i + 1;
        }
    }
    return result->rank > top_count ? result->rank : top_count + 1;
}

void logprobs_append_by_id(struct buffer *list, const struct prompt_piece *piece,
                           const struct tokenizer *tokenizer) {
    const struct sample_result *result = piece->logprobs;
    int top_count = piece->views.by_id.top_count;
    buffer_append_text(list, list->length > 0 ? "," : "");
    if (!result) {
        buffer_append_text(list, "null");
        return;
    }
    buffer_append_text(list, "{");
    append_ranked(list, result->sampled, rank_of(result, top_count), tokenizer);
    for (int i = 0; i < top_count; i++) {
        if (result->top[i].token != result->sampled.token) {
            buffer_append_text(list, ",");
            append_ranked(list, result->top[i], i + 1, tokenizer);
        }
    }
    buffer_append_text(list, "}");
}
