/* Answers in the shapes of OpenAI's chat and completions APIs: whole, or as a stream's chunks. */
#pragma once

#include "protocol/stream_decoder.h"

enum reply_kind {
    REPLY_CHAT,
    REPLY_COMPLETION,
};

/* What a reply, and each of its chunks, begins with. */
struct reply_head {
    enum reply_kind kind;
    const char *id;
    int64_t created_s; /* Unix time */
    const char *model;
    bool with_token_ids; /* vLLM's return_token_ids */
};

struct reply_choice {
    struct delta gathered;
    bool begun;         /* a chunk has been written */
    size_t text_offset; /* in characters, of the next token */
};

/* A zeroed one is empty. */
struct reply {
    struct reply_choice *choices;
    size_t choice_count;
    size_t capacity;
};

void reply_add(struct reply *reply, size_t choice, const struct delta *delta);

/* The same for a stream's next record. Returns whether the stream has ended, and `decoder` then has its
 * outcome. */
bool reply_add_record(struct reply *reply, struct stream_decoder *decoder,
                      const struct stream_record *record);

void reply_free(struct reply *reply);

/* All that was added, as a chat.completion or a text_completion; with a task's result, as its
 * format says. Or the error's body, if there is one. */
void reply_write(struct buffer *out, const struct reply *reply, const struct reply_head *head,
                 const struct outcome *outcome);

/* In place of reply_add. */
void reply_write_chunk(struct buffer *out, struct reply *reply, const struct reply_head *head, size_t choice,
                       const struct delta *delta, const struct outcome *so_far);
void reply_write_usage_chunk(struct buffer *out, const struct reply_head *head,
                             const struct outcome *outcome);

/* Appends `,"warnings":[...]` and `,"exact":false`, each if it applies. */
void reply_write_remarks(struct buffer *out, const struct outcome *outcome);

/* The HTTP status: 200 for ERROR_NONE. */
int reply_status(enum error_code code);

/* {"error": {"message", "type", "param", "code"}} */
void reply_write_error(struct buffer *out, int status, const char *code, const char *message);
