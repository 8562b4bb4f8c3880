/* The one table of the routes that run jobs: how each is asked, and how it answers. It needs no server, so
 * `sluice batch` uses it too. */
#pragma once

#include "http/endpoints/responder.h"
#include "http/server/exchange.h"

struct endpoint {
    const char *path;
    const char *id_prefix;
    parsed_request_reader *read;
    void (*write_whole)(struct buffer *out, struct responder *responder);
    refusal_writer *write_refusal;
    enum reply_kind kind;
    const char *id_header; /* where its clients look for the request's id, if not in x-request-id */

    /* Server-sent events; NULL where `read` allows no stream. */
    void (*write_delta)(struct buffer *out, struct responder *responder, size_t choice,
                        const struct delta *delta);
    void (*write_end)(struct buffer *out, struct responder *responder);
    void (*write_error)(struct buffer *out, struct responder *responder, int status, const char *code,
                        const char *message);
    bool end_repeats_answer;
};

/* NULL when no such route runs jobs. */
const struct endpoint *endpoint_find(const char *path);
