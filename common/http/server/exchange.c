#include "http/server/exchange.h"

#include <string.h>

#include "base/memory.h"
#include "base/random_id.h"
#include "http/server/http_connection.h"
#include "protocol/reply.h"

enum {
    MAX_LOOSE_BYTES = 4 << 10
};

static bool is_usable_id(const char *id) {
    size_t length = 0;
    while (id && id[length] >= ' ' && id[length] <= '~') {
        length++;
    }
    return length > 0 && length < REQUEST_ID_SIZE && id[length] == '\0';
}

void exchange_begin(struct exchange *exchange, struct connection *connection, struct evhttp_request *request,
                    struct bufferevent *socket) {
    *exchange = (struct exchange){.request = request, .connection = connection, .socket = socket};
    exchange->write_refusal = reply_write_error;
    const char *given = exchange_header(exchange, "x-request-id");
    char *id = is_usable_id(given) ? memory_copy_text(given) : random_id_new("req_", HTTP_ID_BYTES);
    memcpy(exchange->id, id, strlen(id) + 1);
    free(id);
    exchange_add_header(exchange, "x-request-id", exchange->id);
}

static struct evhttp_request *end(struct exchange *exchange) {
    struct evhttp_request *request = exchange->request;
    exchange->request = NULL;
    return request;
}

void exchange_lose(struct exchange *exchange) {
    struct evhttp_request *request = end(exchange);
    if (!request) {
        return;
    }
    if (exchange->callbacks) {
        exchange->callbacks->on_gone(exchange->context);
    }
    /* When a client leaves, libevent detaches its unanswered request for us to free. */
    if (!evhttp_request_get_connection(request)) {
        evhttp_request_free(request);
    }
}

void exchange_set_callbacks(struct exchange *exchange, const struct exchange_callbacks *callbacks,
                            void *context) {
    exchange->callbacks = callbacks;
    exchange->context = context;
}

bool exchange_is_get(const struct exchange *exchange) {
    return evhttp_request_get_command(exchange->request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
}

bool exchange_is_post(const struct exchange *exchange) {
    return evhttp_request_get_command(exchange->request) == EVHTTP_REQ_POST;
}

char *exchange_path(const struct exchange *exchange) {
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(exchange->request));
    return evhttp_uridecode(path ? path : "", false, NULL);
}

const char *exchange_header(const struct exchange *exchange, const char *name) {
    return evhttp_find_header(evhttp_request_get_input_headers(exchange->request), name);
}

size_t exchange_body_length(const struct exchange *exchange) {
    return evbuffer_get_length(evhttp_request_get_input_buffer(exchange->request));
}

struct evbuffer *exchange_take_body(struct exchange *exchange) {
    struct evbuffer *body = evbuffer_new();
    evbuffer_add_buffer(body, evhttp_request_get_input_buffer(exchange->request));
    return body;
}

const char *exchange_id(const struct exchange *exchange) {
    return exchange->id;
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value) {
    evhttp_add_header(evhttp_request_get_output_headers(exchange->request), name, value);
}

static void add_last_headers(struct exchange *exchange, const char *content_type) {
    exchange_add_header(exchange, "Content-Type", content_type);
    if (exchange->is_last) {
        exchange_add_header(exchange, "Connection", "close");
    }
}

void exchange_reply(struct exchange *exchange, int status, const char *content_type, struct buffer *body) {
    if (!exchange_hold_answer(exchange, body->length)) {
        buffer_free(body);
        exchange_refuse(exchange, STATUS_BUSY, "server_busy", "%s", EXCHANGE_NO_ROOM);
        return;
    }
    add_last_headers(exchange, content_type);
    struct evhttp_request *request = end(exchange);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
        evbuffer_add(evhttp_request_get_output_buffer(request), buffer_text(body), body->length);
    }
    buffer_free(body);
    evhttp_send_reply(request, status, status == STATUS_BUSY ? "Too Many Requests" : NULL, NULL);
}

void exchange_reply_json(struct exchange *exchange, int status, struct buffer *body) {
    exchange_reply(exchange, status, "application/json", body);
}

void exchange_set_refusal_writer(struct exchange *exchange, refusal_writer *write) {
    exchange->write_refusal = write;
}

void exchange_refuse(struct exchange *exchange, int status, const char *code, const char *format, ...) {
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&message, format, arguments);
    va_end(arguments);
    struct error valid;
    error_set(&valid, ERROR_INVALID_REQUEST, "%s", buffer_text(&message));
    buffer_free(&message);

    struct buffer body = {0};
    exchange->write_refusal(&body, status, code, valid.message);
    if (status == STATUS_BUSY || status == STATUS_UNAVAILABLE) {
        exchange_add_header(exchange, "Retry-After", "1");
    } else {
        /* OpenAI's clients would send a job that has failed, or run out of time, twice more. */
        exchange_add_header(exchange, "x-should-retry", "false");
    }
    exchange_reply_json(exchange, status, &body);
}

void exchange_fail(struct exchange *exchange, const struct error *error) {
    exchange_refuse(exchange, reply_status(error->code), error_code_name(error->code), "%s", error->message);
}

static void on_drained(struct evhttp_connection *connection, void *context);

/* The events that wait to be sent as one chunk. */
static struct evbuffer *next_chunk(const struct exchange *exchange) {
    return evhttp_request_get_output_buffer(exchange->request);
}

static void send_chunk(struct exchange *exchange) {
    evhttp_send_reply_chunk_with_cb(exchange->request, next_chunk(exchange), on_drained, exchange);
}

static void on_drained(struct evhttp_connection *connection, void *context) {
    (void)connection;
    struct exchange *exchange = context;
    if (!exchange->request || exchange->is_evicted) {
        return;
    }
    if (evbuffer_get_length(next_chunk(exchange)) > 0) {
        send_chunk(exchange);
    } else if (exchange->callbacks->on_drained) {
        exchange->callbacks->on_drained(exchange->context);
    }
}

void exchange_stream(struct exchange *exchange, struct buffer *events) {
    if (!exchange->is_streaming) {
        exchange->is_streaming = true;
        /* An HTTP/1.0 stream ends with its connection; asked to keep that, libevent declares no content. */
        const char *wish = exchange_header(exchange, "Connection");
        if (wish && strcasestr(wish, "keep-alive")) {
            evhttp_remove_header(evhttp_request_get_input_headers(exchange->request), "Connection");
        }
        exchange_add_header(exchange, "Cache-Control", "no-cache");
        exchange_add_header(exchange, "X-Accel-Buffering", "no");
        add_last_headers(exchange, "text/event-stream; charset=utf-8");
        evhttp_send_reply_start(exchange->request, STATUS_OK, NULL);
    }
    if (!exchange->is_evicted) {
        evbuffer_add(next_chunk(exchange), buffer_text(events), events->length);
    }
    buffer_free(events);
    /* libevent allocates a kilobyte for the smallest chunk, so a backlog is kept in one piece. */
    if (evbuffer_get_length(bufferevent_get_output(exchange->socket)) <= MAX_LOOSE_BYTES) {
        send_chunk(exchange);
    }
    connection_hold_backlog(exchange->connection);
}

bool exchange_is_streaming(const struct exchange *exchange) {
    return exchange->is_streaming;
}

void exchange_end_stream(struct exchange *exchange) {
    if (exchange->is_evicted) { /* its stream lacks events, so it must not seem whole */
        exchange->callbacks = NULL;
        return;
    }
    send_chunk(exchange);
    evhttp_send_reply_end(end(exchange));
}

size_t exchange_backlog(const struct exchange *exchange) {
    return evbuffer_get_length(bufferevent_get_output(exchange->socket)) +
           (exchange->request ? evbuffer_get_length(next_chunk(exchange)) : 0);
}
