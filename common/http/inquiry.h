/* From a request's body to jobs. Only what is particular to a route is judged here; the rest of the body goes
 * into the job as it was written, to be checked where every job is. */
#pragma once

#include "protocol/envelope.h"
#include "protocol/members.h"

enum {
    MAX_PROMPTS = 1024
};

struct inquiry {
    struct excerpt body;
    struct members members; /* of the body */
    struct envelope envelope;

    struct buffer shared;   /* what every job has, as members that each begin with a comma */
    struct excerpt prompts; /* a list with a job for each, or absent */
    size_t job_count;
    int32_t choice_count; /* of each job */
    bool stream;
    bool include_usage;
    bool with_token_ids;

    /* For the answer: */
    struct buffer echoed;  /* members that the answer repeats */
    json_t *respelt_tools; /* as response_note_tool makes it, or NULL */
    json_t *warnings;      /* an array, or NULL */
    double max_tokens;     /* of a message in Anthropic's API */
    bool omits_thinking;   /* likewise */
};

/* What one route makes of a body: it fills `shared`, and perhaps more. */
typedef bool inquiry_reader(struct inquiry *inquiry, struct error *error);

inquiry_reader inquiry_read_chat;
inquiry_reader inquiry_read_completion;
inquiry_reader inquiry_read_response;
inquiry_reader inquiry_read_anthropic;
inquiry_reader inquiry_read_generate;
inquiry_reader inquiry_read_score;
inquiry_reader inquiry_read_tokenize;
inquiry_reader inquiry_read_detokenize;
inquiry_reader inquiry_read_count_tokens;
inquiry_reader inquiry_read_chat_render;
inquiry_reader inquiry_read_completion_render;

/* The whole message of the error that /generate gives in a form of its own. */
extern const char PROMPT_IS_REQUIRED[];

/* The inquiry borrows from `body`. Call inquiry_free whatever the result. */
bool inquiry_read(struct inquiry *inquiry, inquiry_reader *read, const char *body, size_t length,
                  int64_t arrived_ms, struct error *error);
void inquiry_free(struct inquiry *inquiry);

/* `prompt` is the job's item of `prompts`, or absent. */
void inquiry_write_job(struct buffer *out, const struct inquiry *inquiry, const char *id,
                       const struct excerpt *prompt);

/* For readers. */

/* Appends `,"name":value`, unless the value is absent. */
void inquiry_append_member(struct buffer *out, const char *name, const struct excerpt *value);

/* Adds the body's members to `shared`, less those that the server sets and those named, up to a NULL. */
void inquiry_share_members(struct inquiry *inquiry, const char *const *left_out);
