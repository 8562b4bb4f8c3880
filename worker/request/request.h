/* What a job asks of a model, read from its JSON and checked as far as it can be without one. */
#pragma once

#include "job/job.h"
#include "protocol/job_body.h"
#include "protocol/task_info.h"
#include "request/answer_format.h"
#include "request/toolset.h"
#include "request/unknown_fields.h"

enum {
    MAX_STOP_BYTES = 1024,
    MAX_BIAS = 100,
};

/* Owns all that it points to. */
struct request {
    /* Its end tokens and bans are only the job's own, and it has no progress.
     * No token id in it has been checked against a vocabulary. */
    struct job *job;

    enum job_task task;

    /* The prompt is `messages` if they are set, else `text` if it is not empty, else in the job. */
    enum field_id prompt_field;
    json_t *messages;
    json_t *variables;
    struct buffer text;
    bool add_generation_prompt;
    bool continue_final_message;
    bool add_special_tokens;
    int32_t kept_tokens; /* truncate_prompt_tokens; 0 when absent */
    bool may_drop_messages;
    bool echo;

    /* A task with INPUT_TEXTS has these instead, from `prompt_field`. */
    struct buffer *texts; /* [text_count] */
    size_t text_count;

    struct toolset toolset;
    struct answer_format format;
    bool has_force_think;
    bool force_think;

    struct buffer *bad_words; /* [bad_word_count] */
    size_t bad_word_count;
    struct tokens hidden_stop_tokens; /* Dynamo's; they belong with the job's stop tokens */
    bool has_max_tokens;
    bool has_min_tokens;
    bool has_stop;
    enum field_id max_tokens_field; /* the spelling that was used */
    int32_t max_length;             /* 0 when absent */
    bool ignore_eos;
    bool stream;
    bool tells_prompt_usage;
    struct warnings warnings;
};

/* `defaults` stand for the sampling fields that are absent, the seed too. The envelope's fields are passed
 * over. Call request_free afterwards, on failure too. */
bool request_read(struct request *request, const struct job_body *body, const struct sampling *defaults,
                  struct error *error);
void request_free(struct request *request);

/* Overwrites what `text`, a JSON object, has of a job's sampling fields and of max_new_tokens. */
bool request_read_defaults(struct sampling *sampling, int32_t *max_tokens, const char *text,
                           struct error *error);
