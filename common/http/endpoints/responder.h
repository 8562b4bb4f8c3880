/* One request's answer so far, in the state that its endpoint writes it from. */
#pragma once

#include "http/endpoints/anthropic.h"
#include "http/endpoints/parsed_request.h"
#include "http/endpoints/response.h"

struct endpoint;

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
