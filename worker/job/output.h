/* What one step adds to one choice of a job. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "job/partial_results.h"
#include "kernels/sample_row.h"
#include "protocol/delta.h"

/* The two forms in which a job may ask for its prompt's log-probabilities. Zeroed, it asks for neither. */
struct prompt_views {
    struct prompt_view {
        bool is_wanted;
        int top_count;
    } by_id, echoed; /* prompt_logprobs; and echo with logprobs */
};

/* What an output tells of the prompt. A zeroed piece is empty. */
struct prompt_piece {
    const char *text; /* whole characters */
    size_t text_length;
    const int32_t *tokens; /* [token_count] */
    size_t token_count;
    struct prompt_views views;            /* with either, there is one token */
    const struct sample_result *logprobs; /* of that token; NULL for the prompt's first */
    int32_t text_offset;                  /* of that token, with `views.echoed` */
};

/* What a choice's first N outputs say depends on its first N tokens alone, so a stream can be cut after
 * any output and continued by replay. Pointers are borrowed from whoever hands the output over. */
struct output {
    int choice;
    struct token_logprob token; /* -1 for none */
    const char *text;           /* valid UTF-8, perhaps empty */
    size_t text_length;
    const char *reasoning; /* likewise, but may be NULL when empty */
    size_t reasoning_length;
    bool is_reasoning_token; /* from the reasoning's opening to its closing */
    struct tool_calls calls;
    int top_count;                   /* NO_LOGPROBS when the job asked for none */
    const struct token_logprob *top; /* [top_count] */

    enum finish_reason finish; /* none, stop, length or tool calls */
    int32_t stop_token;        /* the job's stop token that ended it, or -1 */
    const char *stop_string;   /* the stop string that ended it, or NULL */
    size_t stop_string_length;

    struct prompt_piece prompt;    /* an output with this has nothing else, and comes before any token */
    struct partial_result partial; /* from the engine to the service, for each of a job's `texts` */
    const struct result_format *result_format; /* set in the last output of a task that has one */
    const char *result;                        /* JSON */

    bool last;          /* every choice of the job has now finished */
    int cached_tokens;  /* of the job's prompt, found in the cache when it first ran */
    int64_t started_ms; /* Unix time of the job's first step */
};

static inline bool output_has_token(const struct output *output) {
    return output->token.token >= 0;
}

static inline bool output_is_of_prompt(const struct output *output) {
    return output->prompt.text_length > 0 || output->prompt.token_count > 0;
}

/* One that says nothing yet. */
static inline struct output output_without_token(int choice) {
    return (struct output){
        .choice = choice, .token.token = -1, .text = "", .top_count = NO_LOGPROBS, .stop_token = -1};
}
