/* One HTTP request and its answer. It ends, and must not be used again, at exchange_reply, exchange_refuse,
 * exchange_end_stream or `on_gone`. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_NOT_FOUND = 404,
    STATUS_BAD_METHOD = 405,
    STATUS_TIMEOUT = 408,
    STATUS_TOO_LARGE = 413,
    STATUS_BUSY = 429,
    STATUS_UNAVAILABLE = 503,
};

enum {
    HTTP_ID_BYTES = 16 /* random ones, in the id of a request or an answer */
};

struct evbuffer;
struct exchange;

/* For an exchange that is not answered at once. No call below leads to one of these before it returns. */
struct exchange_callbacks {
    void (*on_gone)(void *context);
    void (*on_drained)(void *context); /* the backlog has been sent; may be NULL */
    void (*on_overdue)(void *context); /* the server is stopping, and waits no longer; may be NULL */
};

void exchange_set_callbacks(struct exchange *exchange, const struct exchange_callbacks *callbacks,
                            void *context);

bool exchange_is_get(const struct exchange *exchange); /* HEAD too */
bool exchange_is_post(const struct exchange *exchange);

/* Decoded, without the query; for the caller to free. */
char *exchange_path(const struct exchange *exchange);

/* NULL when absent. */
const char *exchange_header(const struct exchange *exchange, const char *name);

size_t exchange_body_length(const struct exchange *exchange);

/* Moves the body out without copying it, for any thread to read and free. */
struct evbuffer *exchange_take_body(struct exchange *exchange);

/* The client's x-request-id, if that is usable; else a new one. Every answer has it. */
const char *exchange_id(const struct exchange *exchange);

void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* Counts an answer among the server's bytes until it has been sent, in place of what was counted of it
 * before. False if there is no room; EXCHANGE_NO_ROOM says so to the client. */
bool exchange_hold_answer(struct exchange *exchange, size_t bytes);
extern const char EXCHANGE_NO_ROOM[];

/* These two free `body`. A large one is replaced by a 429 when the server has no room for it. */
void exchange_reply(struct exchange *exchange, int status, const char *content_type, struct buffer *body);
void exchange_reply_json(struct exchange *exchange, int status, struct buffer *body);

typedef void refusal_writer(struct buffer *out, int status, const char *code, const char *message);
void exchange_set_refusal_writer(struct exchange *exchange, refusal_writer *write);

/* With OpenAI's error body, unless another writer was set. */
void exchange_refuse(struct exchange *exchange, int status, const char *code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void exchange_fail(struct exchange *exchange, const struct error *error);

/* Sends SSE events, after a 200 the first time, and frees them. The backlog counts among the server's
 * bytes; when those are too many, the connection of the client that has read nothing for longest is
 * closed. */
void exchange_stream(struct exchange *exchange, struct buffer *events);
bool exchange_is_streaming(const struct exchange *exchange);
void exchange_end_stream(struct exchange *exchange);

/* The bytes that the client has yet to take. */
size_t exchange_backlog(const struct exchange *exchange);
