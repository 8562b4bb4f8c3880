#include <event2/buffer.h>
#include <string.h>

#include "base/bearer.h"
#include "base/clock.h"
#include "base/memory.h"
#include "transport/grpc/grpc_internal.h"
#include "transport/grpc/grpc_wire.h"

enum {
    MAX_CALLS = 4096,
    MAX_MESSAGE_MIB = 8,
    MAX_INLINE_BYTES = 32 << 10,
    MAX_HELD_MIB = 256,
    MAX_REQUEST_TIME_MS = 60000,
    STALLED_ANSWER_MS = 60000,
    LAST_CHANCE_MS = 100,
    MIB = 1 << 20,
};

struct grpc_call {
    LIST_ENTRY(grpc_call) in_connection;
    struct grpc_connection *connection;
    int32_t stream_id;

    const struct grpc_method *method;
    bool is_grpc;
    bool has_key;
    bool has_bad_timeout;
    int64_t deadline_ms; /* on the monotonic clock; 0 for none */
    bool is_deadline_taken;
    struct watch *deadline_timer;
    struct watch *request_timer; /* NULL once the request is whole */
    struct buffer request;
    size_t request_bytes; /* they stand for the handler's copy too, so they count until the call is freed */
    bool is_request_kept;

    struct grpc_call_callbacks callbacks;
    void *context;
    struct evbuffer *unsent; /* NULL until the response's headers are submitted */
    bool finished;
    bool has_timed_out;
    struct watch *stall_timer; /* runs once it is finished */
    size_t stalled_bytes;      /* its backlog when that timer was last set */
    char *status;
    struct buffer reason;
};

static nghttp2_nv header(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

/* Without a `body` the trailers go with the headers. */
static void submit_response(struct grpc_call *call, const nghttp2_data_provider *body) {
    const nghttp2_nv headers[] = {
        header(":status", call->is_grpc ? "200" : "415"),
        header("content-type", "application/grpc"),
        header("grpc-status", body ? "" : call->status),
        header("grpc-message", buffer_text(&call->reason)),
    };
    nghttp2_submit_response(call->connection->session, call->stream_id, headers, body ? 2 : 4, body);
}

static ssize_t read_body(nghttp2_session *session, int32_t stream_id, uint8_t *out, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *connection) {
    (void)connection;
    struct grpc_call *call = source->ptr;
    int length = evbuffer_remove(call->unsent, out, room);
    if (grpc_call_backlog(call) > 0) {
        return length;
    }
    if (call->finished) {
        const nghttp2_nv trailers[] = {header("grpc-status", call->status),
                                       header("grpc-message", buffer_text(&call->reason))};
        nghttp2_submit_trailer(session, stream_id, trailers, COUNT_OF(trailers));
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        return length;
    }
    if (call->callbacks.on_drained) {
        call->callbacks.on_drained(call->context);
    }
    return length > 0 ? length : NGHTTP2_ERR_DEFERRED;
}

static void wake(struct grpc_call *call) {
    nghttp2_session_resume_data(call->connection->session, call->stream_id);
    watch_schedule(call->connection->write_timer, 0);
}

void grpc_call_set_callbacks(struct grpc_call *call, const struct grpc_call_callbacks *callbacks,
                             void *context) {
    call->callbacks = *callbacks;
    call->context = context;
}

struct background *grpc_call_keep_large_request(struct grpc_call *call) {
    call->is_request_kept = call->request_bytes > MAX_INLINE_BYTES;
    return call->is_request_kept ? call->connection->server->parsing : NULL;
}

int64_t grpc_call_take_deadline(struct grpc_call *call) {
    call->is_deadline_taken = true;
    return call->deadline_ms;
}

void grpc_call_send(struct grpc_call *call, const ProtobufCMessage *message) {
    if (!call->unsent) {
        call->unsent = evbuffer_new();
        submit_response(call, &(nghttp2_data_provider){{.ptr = call}, read_body});
    }
    struct buffer bytes = {0};
    grpc_append_message(&bytes, message);
    evbuffer_add(call->unsent, bytes.data, bytes.length);
    buffer_free(&bytes);
    wake(call);
}

size_t grpc_call_backlog(const struct grpc_call *call) {
    return call->unsent ? evbuffer_get_length(call->unsent) : 0;
}

static void await_reader(struct grpc_call *call) {
    call->stalled_bytes = grpc_call_backlog(call);
    watch_schedule(call->stall_timer, STALLED_ANSWER_MS);
}

/* Unlike trailers, which wait behind the answer, this needs no window from the client. */
static void reset_stream(struct grpc_call *call) {
    nghttp2_submit_rst_stream(call->connection->session, NGHTTP2_FLAG_NONE, call->stream_id, NGHTTP2_CANCEL);
    watch_schedule(call->connection->write_timer, 0);
}

static void check_reader(void *context) {
    struct grpc_call *call = context;
    if (grpc_call_backlog(call) < call->stalled_bytes) {
        await_reader(call);
    } else {
        reset_stream(call);
    }
}

void grpc_call_finish(struct grpc_call *call, enum grpc_status status, const char *reason) {
    call->finished = true;
    call->has_timed_out = status == GRPC_DEADLINE_EXCEEDED;
    call->callbacks = (struct grpc_call_callbacks){0};
    call->status = memory_format("%d", status);
    grpc_append_reason(&call->reason, reason ? reason : "");
    if (!call->unsent) {
        submit_response(call, NULL);
    }
    await_reader(call);
    wake(call);
}

static void abandon(struct grpc_call *call) {
    if (call->callbacks.on_abandoned) {
        call->callbacks.on_abandoned(call->context);
    }
}

static void refuse_past_limit(struct grpc_call *call, const char *what, int limit, const char *unit) {
    char *reason = memory_format("%s %d %s", what, limit, unit);
    grpc_call_finish(call, GRPC_RESOURCE_EXHAUSTED, reason);
    free(reason);
}

static void on_deadline(void *context) {
    struct grpc_call *call = context;
    if (call->finished && !call->has_timed_out) {
        /* A reset at once would overtake an answer that has just ended, and read as a cancel. */
        call->stalled_bytes = 0;
        watch_schedule(call->stall_timer, LAST_CHANCE_MS);
    } else if (!call->finished && !call->is_deadline_taken) {
        abandon(call);
        grpc_call_finish(call, GRPC_DEADLINE_EXCEEDED, GRPC_PAST_DEADLINE);
    }
}

static void on_slow_request(void *context) {
    struct grpc_call *call = context;
    if (!call->finished) {
        refuse_past_limit(call, "a request must arrive within", MAX_REQUEST_TIME_MS / 1000, "s");
    }
}

struct grpc_call *grpc_call_new(struct grpc_connection *connection, int32_t stream_id) {
    struct grpc_server *server = connection->server;
    struct grpc_call *call = memory_new(1, sizeof *call);
    call->connection = connection;
    call->stream_id = stream_id;
    call->has_key = server->settings.api_keys.count == 0;
    call->deadline_timer = watch_timer(server->loop, on_deadline, call);
    call->request_timer = watch_timer(server->loop, on_slow_request, call);
    call->stall_timer = watch_timer(server->loop, check_reader, call);
    LIST_INSERT_HEAD(&connection->calls, call, in_connection);
    server->call_count++;
    return call;
}

static const struct grpc_method *find_method(const struct grpc_server_settings *settings, const char *path) {
    for (size_t i = 0; i < settings->method_count; i++) {
        if (strcmp(settings->methods[i].path, path) == 0) {
            return &settings->methods[i];
        }
    }
    return NULL;
}

void grpc_call_take_header(struct grpc_call *call, const char *name, const char *value) {
    const struct grpc_server_settings *settings = &call->connection->server->settings;
    if (strcmp(name, ":path") == 0) {
        call->method = find_method(settings, value);
    } else if (strcmp(name, "content-type") == 0) {
        call->is_grpc =
            strcmp(value, "application/grpc") == 0 || strcmp(value, "application/grpc+proto") == 0;
    } else if (strcmp(name, "authorization") == 0 && settings->api_keys.count > 0) {
        call->has_key = bearer_is_among(bearer_token(value), &settings->api_keys);
    } else if (strcmp(name, "grpc-timeout") == 0) {
        int64_t timeout_ms = grpc_timeout_ms(value);
        call->has_bad_timeout = timeout_ms < 0;
        if (!call->has_bad_timeout) {
            int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
            call->deadline_ms = call->deadline_ms ? MIN(call->deadline_ms, deadline_ms) : deadline_ms;
            watch_schedule(call->deadline_timer, timeout_ms);
        }
    }
}

void grpc_call_end_headers(struct grpc_call *call) {
    if (call->finished) {
        return;
    }
    if (!call->is_grpc) {
        grpc_call_finish(call, GRPC_INVALID_ARGUMENT, "content-type must be application/grpc");
    } else if (!call->method) {
        grpc_call_finish(call, GRPC_UNIMPLEMENTED, "Sluice does not have this method");
    } else if (!call->has_key && !call->method->needs_no_key) {
        grpc_call_finish(call, GRPC_UNAUTHENTICATED, "give the API key as authorization: Bearer KEY");
    } else if (call->has_bad_timeout) {
        grpc_call_finish(call, GRPC_INVALID_ARGUMENT, "grpc-timeout must be up to 8 digits and a unit");
    } else if (call->connection->server->call_count > MAX_CALLS) {
        refuse_past_limit(call, "the worker takes at most", MAX_CALLS, "calls at once");
    } else {
        watch_schedule(call->request_timer, MAX_REQUEST_TIME_MS);
    }
}

/* Negative when there is more than one message. */
static int64_t missing_bytes(const struct buffer *request) {
    int64_t announced = request->length < GRPC_PREFIX_BYTES ? 0 : grpc_prefix_length(request->data);
    return GRPC_PREFIX_BYTES + announced - (int64_t)request->length;
}

void grpc_call_take_data(struct grpc_call *call, const uint8_t *data, size_t length) {
    struct grpc_server *server = call->connection->server;
    if (call->finished || length == 0) {
        return;
    }
    buffer_append(&call->request, data, length);
    call->request_bytes += length;
    server->request_bytes += length;
    int64_t missing = missing_bytes(&call->request);
    if (call->request.data[0] != 0) {
        grpc_call_finish(call, GRPC_UNIMPLEMENTED, "compressed messages are not supported");
    } else if (missing < 0) {
        grpc_call_finish(call, GRPC_INVALID_ARGUMENT, "the method takes one message");
    } else if (call->request.length + missing > GRPC_PREFIX_BYTES + MAX_MESSAGE_MIB * MIB) {
        refuse_past_limit(call, "a message may have at most", MAX_MESSAGE_MIB, "MiB");
    } else if (server->request_bytes > (size_t)MAX_HELD_MIB * MIB) {
        refuse_past_limit(call, "the calls in progress may have at most", MAX_HELD_MIB, "MiB of requests");
    }
}

void grpc_call_end_request(struct grpc_call *call) {
    watch_free(call->request_timer);
    call->request_timer = NULL;
    if (call->finished) {
        return;
    }
    ProtobufCMessage *request = NULL;
    if (missing_bytes(&call->request) == 0) {
        request = grpc_unpack(call->method->request_type, call->request.data + GRPC_PREFIX_BYTES,
                              call->request.length - GRPC_PREFIX_BYTES);
    }
    buffer_free(&call->request);
    if (!request) {
        grpc_call_finish(call, GRPC_INVALID_ARGUMENT,
                         "the message is cut short, is not of the method's type, or has too many fields");
        return;
    }
    call->method->handle(call->connection->server->settings.context, call, request);
    if (!call->is_request_kept) {
        protobuf_c_message_free_unpacked(request, NULL);
    }
}

void grpc_call_free(struct grpc_call *call) {
    abandon(call);
    struct grpc_server *server = call->connection->server;
    server->call_count--;
    server->request_bytes -= call->request_bytes;
    LIST_REMOVE(call, in_connection);
    watch_free(call->deadline_timer);
    watch_free(call->stall_timer);
    watch_free(call->request_timer);
    if (call->unsent) {
        evbuffer_free(call->unsent);
    }
    buffer_free(&call->request);
    buffer_free(&call->reason);
    free(call->status);
    free(call);
}
