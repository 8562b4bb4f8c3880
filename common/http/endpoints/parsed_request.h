/* From a request's body to jobs. Only what is particular to a route is checked here; the rest of the body
 * goes into the job as it was written, to be checked where every job is. */
#pragma once

#include "protocol/envelope.h"
#include "protocol/job_body.h"
#include "protocol/task_info.h"

enum {
    MAX_PROMPTS = 1024
};

struct parsed_request {
    struct job_body *source;
    struct json_slice body; /* its object */
    struct members members; /* of the body */
    struct envelope envelope;

    struct buffer shared; /* what every job has, as members that each begin with a comma */
    struct copied_value {
        size_t offset;
        struct json_slice value;
    } * copied; /* [copied_count] those in `shared` that are the body's, so that no job scans them again */
    size_t copied_count;
    struct json_slice prompts; /* a list with a job for each, or absent */
    size_t job_count;
    int32_t choice_count; /* of each job */
    bool stream;
    bool include_usage;
    bool with_token_ids;

    /* For the answer: */
    struct buffer echoed;    /* members that the answer repeats */
    json_t *converted_tools; /* as response_note_tool makes it, or NULL */
    json_t *warnings;        /* an array, or NULL */
    double max_tokens;       /* of a message in Anthropic's API */
    bool omits_thinking;     /* likewise */
};

/* What one route makes of a body: it fills `shared`, and perhaps more. */
typedef bool parsed_request_reader(struct parsed_request *parsed, struct error *error);

parsed_request_reader parsed_request_read_chat;
parsed_request_reader parsed_request_read_completion;
parsed_request_reader parsed_request_read_response;
parsed_request_reader parsed_request_read_anthropic;
parsed_request_reader parsed_request_read_generate;
parsed_request_reader parsed_request_read_score;
parsed_request_reader parsed_request_read_tokenize;
parsed_request_reader parsed_request_read_detokenize;
parsed_request_reader parsed_request_read_count_tokens;
parsed_request_reader parsed_request_read_chat_render;
parsed_request_reader parsed_request_read_completion_render;

/* The whole message of the error that /generate gives in a form of its own. */
extern const char PROMPT_IS_REQUIRED[];

/* The parsed request borrows from `body`. Call parsed_request_free whatever the result. */
bool parsed_request_read(struct parsed_request *parsed, parsed_request_reader *read, const char *body,
                         size_t length, int64_t arrived_ms, struct error *error);
void parsed_request_free(struct parsed_request *parsed);

/* `prompt` is the job's item of `prompts`, or absent. */
struct job_body *parsed_request_job(const struct parsed_request *parsed, const char *id,
                                    const struct json_slice *prompt);

/* For readers. */

/* Appends `,"name":value`, unless the value is absent. */
void parsed_request_append_member(struct buffer *out, const char *name, const struct json_slice *value);

/* Adds the body's members to `shared`, less those that the server sets and those named, up to a NULL. */
void parsed_request_share_members(struct parsed_request *parsed, const char *const *left_out);
