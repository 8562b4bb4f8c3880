/* The table of the endpoints that run jobs: how each parses its request and writes its answer. It needs no
 * server, so `sluice batch` uses it too. */
#pragma once

#include "http/endpoints/responder.h"
#include "http/server/exchange.h"

struct endpoint {
    const char *path;
    const char *id_prefix;
    parsed_request_reader *read;
    answer_writer *write_whole;
    refusal_writer *write_refusal;
    enum reply_kind kind;
    const char *id_header; /* where its clients look for the request's id, if not in x-request-id */

    /* For SSE; NULL where `read` allows no stream. */
    delta_writer *write_delta;
    answer_writer *write_end;
    error_event_writer *write_error;
    bool end_repeats_answer;
};

/* NULL when no such route runs jobs. */
const struct endpoint *endpoint_find(const char *path);
