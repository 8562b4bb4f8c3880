/* One request's answer so far, and the writers that turn it into each API's JSON or SSE events. */
#pragma once

#include "http/endpoints/parsed_request.h"
#include "protocol/reply.h"

struct endpoint;

/* A delta as pieces in the order of their generation, for the APIs whose answer is a list of items. */
enum piece_kind {
    PIECE_REASONING,
    PIECE_TEXT,
    PIECE_CALL,
};

/* Set `delta` and call pieces_next. The rest is then the piece, borrowed from the delta. */
struct piece_cursor {
    const struct delta *delta;
    size_t step;
    enum piece_kind kind;
    const struct tool_call *new_call; /* NULL unless the piece begins one */
    const struct buffer *text;        /* of a call, its arguments. Empty only in a new call */
};

bool pieces_next(struct piece_cursor *cursor);

/* How each signature of thinking begins. The rest of it is the thinking that was omitted, if any. */
#define ANTHROPIC_SIGNATURE "sluice:"

/* The state of an answer in Anthropic's Messages API. */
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

/* The same in OpenAI's Responses API. */
struct response {
    const struct reply_head *head;
    const char *echoed;            /* members of the request, each after a comma */
    const json_t *converted_tools; /* as response_note_tool makes it, or NULL */
    int64_t event_count;
    int64_t reasoning_tokens;
    struct response_item *items; /* [item_count] of which only the last may be in progress */
    size_t item_count;
    size_t capacity;
    struct buffer logprobs; /* that wait for a message */
    enum finish_reason finish;
};

/* It points into itself, so it is not moved or copied once begun. */
struct responder {
    struct reply_head head;
    struct reply reply;
    struct response response;
    struct anthropic_message message;
    struct outcome outcome;   /* summed over the jobs that have ended */
    struct usage known_usage; /* of the job that the latest delta is of */
    bool include_usage;
    bool has_said_inexact; /* in a chunk */

    char *id;
    char *model;
    struct buffer echoed;
    json_t *converted_tools;
    size_t own_warning_count; /* the request's, which come before the jobs' */
};

/* Copies `id` and `model`, and takes over what it needs of the parsed request, which may then be freed with
 * its body. */
void responder_begin(struct responder *responder, const struct endpoint *endpoint,
                     struct parsed_request *parsed, const char *id, int64_t created_s, const char *model);

/* For each job that ends well. */
void responder_add_outcome(struct responder *responder, const struct outcome *outcome);

/* All that has been added to the reply for this choice. One that has got nothing counts as cancelled. */
const struct delta *responder_answer(const struct responder *responder, size_t choice);

void responder_free(struct responder *responder);

/* Writes the whole answer, or the events that end a stream. */
typedef void answer_writer(struct buffer *out, struct responder *responder);
/* The first delta also writes the events that open the stream. */
typedef void delta_writer(struct buffer *out, struct responder *responder, size_t choice,
                          const struct delta *delta);
typedef void error_event_writer(struct buffer *out, struct responder *responder, int status, const char *code,
                                const char *message);

/* anthropic.c */
answer_writer anthropic_write, anthropic_write_end;
delta_writer anthropic_write_delta;
error_event_writer anthropic_write_error_event;
void anthropic_write_error(struct buffer *out, int status, const char *code, const char *message);

/* response.c */
answer_writer response_write, response_write_end;
delta_writer response_write_delta;
error_event_writer response_write_error;
void response_free(struct response *response);
/* Records in `*tools`, which is made if it is NULL, that a function stands for a custom tool, or for one in
 * the namespace that its name begins with. */
void response_note_tool(json_t **tools, const char *function, size_t namespace_length, bool is_custom);

/* prompt_endpoints.c */
answer_writer prompt_write_tokens, prompt_write_text, prompt_write_count, prompt_write_render,
    prompt_write_renders;
