/* An answer in the shape of Anthropic's Messages API: whole, or as server-sent events. */
#pragma once

#include "http/endpoints/pieces.h"
#include "protocol/reply.h"

/* How each signature of thinking begins. The rest of it is the thinking that was omitted, if any. */
#define ANTHROPIC_SIGNATURE "sluice:"

/* Zeroed but for the first three. */
struct anthropic_message {
    const struct reply_head *head;
    double max_tokens; /* as the request has it, or 0 */
    bool omits_thinking;
    struct buffer omitted; /* of the open block */
    bool has_begun;
    size_t block_count;
    enum piece_kind open_kind; /* of the last block */
    int64_t reasoning_tokens;
    enum finish_reason finish;
    struct buffer stop_reason; /* as in a delta */
};

/* `answer` is all of the one choice. It may add to the outcome's warnings, which are an array. */
void anthropic_write(struct buffer *out, struct anthropic_message *message, const struct delta *answer,
                     struct outcome *outcome);

/* In place of that. The first delta also writes the event that opens the stream, which has the prompt's
 * part of `usage`. */
void anthropic_write_delta(struct buffer *out, struct anthropic_message *message, const struct delta *delta,
                           const struct usage *usage);
void anthropic_write_end(struct buffer *out, struct anthropic_message *message,
                         const struct outcome *outcome);

/* {"type": "error", "error": {"type", "message", "code"}} */
void anthropic_write_error(struct buffer *out, int status, const char *code, const char *message);

void anthropic_free(struct anthropic_message *message);
