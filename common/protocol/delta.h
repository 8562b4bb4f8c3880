/* A choice's new output, as stream records and the HTTP APIs carry it. */
#pragma once

#include "base/tokens.h"
#include "protocol/task_info.h"
#include "protocol/tool_calls.h"

enum finish_reason {
    FINISH_NONE,
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_TOOL_CALLS,
    FINISH_CANCELLED,
    FINISH_ERROR,
};

/* What a choice reports of the prompt, for echo and prompt_logprobs. The lists are JSON entries with commas
 * between them, one for each of `tokens`, or empty. */
struct prompt_delta {
    struct buffer text;
    struct tokens tokens;
    struct buffer logprobs;      /* as vLLM's prompt_logprobs */
    struct buffer echo_logprobs; /* as those of an answer */
};

/* What a choice has generated since its last record. A zeroed one is empty. */
struct delta {
    struct tokens tokens;
    struct buffer text;
    struct buffer reasoning;
    int64_t reasoning_tokens; /* among `tokens` */
    struct tool_calls calls;
    struct buffer logprobs; /* the JSON of each token's entry, with commas between */
    enum finish_reason finish;
    struct buffer stop_reason;                 /* JSON, or empty */
    const struct result_format *result_format; /* NULL unless it has a task's result */
    struct buffer result;                      /* JSON */
    struct prompt_delta prompt;
};

/* Adds what came later. */
void delta_append(struct delta *delta, const struct delta *later);

/* Appends `,"reasoning_content":...` and `,"tool_calls":[...]`, each if there is any. */
void delta_write_parts(struct buffer *out, const struct delta *delta, bool is_piece);

/* Appends `,"name":[entries]`, if there are any. */
void delta_write_list(struct buffer *out, const char *name, const struct buffer *entries);

/* Appends the members of a record that report the prompt, and the result, each if there is any. */
void delta_write_prompt(struct buffer *out, const struct delta *delta);

/* At most this many bytes of a record are the delta's. */
size_t delta_record_bytes(const struct delta *delta);

/* The same, of its part about the prompt, and its result. */
size_t delta_prompt_bytes(const struct delta *delta);

/* What it adds to choice_progress_size. */
size_t delta_progress(const struct delta *delta);

/* Leaves the delta empty and usable. */
void delta_free(struct delta *delta);

/* As records spell it; NULL for FINISH_NONE. */
const char *finish_reason_name(enum finish_reason finish);

/* Appends the record's tokens, text, reasoning, calls, logprobs and result, and takes its finish and stop
 * reason unless the delta has finished. Written again, they are the same JSON values, to the last digit.
 * Parse the record with JSON_ALLOW_NUL. A member of the wrong type counts as absent. */
void delta_read(struct delta *delta, const json_t *record);
