/* The one table of the routes that run jobs: how each is asked, and how it answers. It needs no server, so
 * `sluice batch` uses it too. */
#pragma once

#include "http/exchange.h"
#include "http/rendering.h"

struct dialect {
    const char *path;
    const char *id_prefix;
    inquiry_reader *read;
    void (*write_whole)(struct buffer *out, struct rendering *rendering);
    refusal_writer *write_refusal;
    enum reply_kind kind;
    const char *id_header; /* where its clients look for the request's id, if not in x-request-id */

    /* Server-sent events; NULL where `read` allows no stream. */
    void (*write_delta)(struct buffer *out, struct rendering *rendering, size_t choice,
                        const struct delta *delta);
    void (*write_end)(struct buffer *out, struct rendering *rendering);
    void (*write_error)(struct buffer *out, struct rendering *rendering, int status, const char *code,
                        const char *message);
    bool end_repeats_answer;
};

/* NULL when no such route runs jobs. */
const struct dialect *dialect_find(const char *path);
