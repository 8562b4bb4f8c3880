/* One request's answer so far, in the state that its dialect writes it from. */
#pragma once

#include "http/inquiry.h"
#include "protocol/anthropic.h"
#include "protocol/response.h"

struct dialect;

/* It points into itself, so it is not moved or copied once begun. */
struct rendering {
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
    json_t *respelt_tools;
    size_t own_warning_count; /* the request's, which come before the jobs' */
};

/* Copies `id` and `model`, and takes over what it needs of the inquiry, which may then be freed with its
 * body. */
void rendering_begin(struct rendering *rendering, const struct dialect *dialect, struct inquiry *inquiry,
                     const char *id, int64_t created_s, const char *model);

/* For each job that ends well. */
void rendering_add_outcome(struct rendering *rendering, const struct outcome *outcome);

/* All that has been added to the reply for this choice. One that has got nothing counts as cancelled. */
const struct delta *rendering_answer(const struct rendering *rendering, size_t choice);

void rendering_free(struct rendering *rendering);
