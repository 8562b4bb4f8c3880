#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/memory.h"
#include "transport/grpc/grpc_internal.h"

enum {
    MAX_CONNECTIONS = 2048,
    ACCEPT_PAUSE_MS = 100,
    MAX_STREAMS = 1024,
    WINDOW_BYTES = 1 << 20,
    FULL_OUTPUT_BYTES = 64 << 10,
    GREETING_MS = 10000,
    STALLED_WRITE_S = 60,
    IDLE_BEFORE_PROBES_S = 60,
};

void grpc_connection_close(struct grpc_connection *connection) {
    struct grpc_server *server = connection->server;
    while (!LIST_EMPTY(&connection->calls)) {
        grpc_call_free(LIST_FIRST(&connection->calls));
    }
    nghttp2_session_del(connection->session);
    bufferevent_free(connection->socket);
    watch_free(connection->write_timer);
    watch_free(connection->greeting_timer);
    LIST_REMOVE(connection, in_server);
    free(connection);
    if (--server->connection_count == 0 && server->stop_timer) {
        watch_schedule(server->stop_timer, 0);
    }
}

static struct grpc_call *call_of(nghttp2_session *session, int32_t stream_id) {
    return nghttp2_session_get_stream_user_data(session, stream_id);
}

static bool opens_request(const nghttp2_frame *frame) {
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static bool ends_stream(const nghttp2_frame *frame) {
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
    if (opens_request(frame)) {
        int32_t id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(session, id, grpc_call_new(connection, id));
    }
    return 0;
}

/* nghttp2 ends both with a NUL, and lets neither hold one. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *connection) {
    (void)name_length;
    (void)value_length;
    (void)flags;
    (void)connection;
    struct grpc_call *call = call_of(session, frame->hd.stream_id);
    if (call && opens_request(frame)) {
        grpc_call_take_header(call, (const char *)name, (const char *)value);
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data,
                   size_t length, void *connection) {
    (void)flags;
    (void)connection;
    struct grpc_call *call = call_of(session, stream_id);
    if (call) {
        grpc_call_take_data(call, data, length);
    }
    return 0;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    struct grpc_connection *connection = context;
    watch_free(connection->greeting_timer);
    connection->greeting_timer = NULL;
    struct grpc_call *call = call_of(session, frame->hd.stream_id);
    if (call && opens_request(frame)) {
        grpc_call_end_headers(call);
    }
    if (call && ends_stream(frame)) {
        grpc_call_end_request(call);
    }
    return 0;
}

/* A client that has been refused is told to stop sending. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
    (void)connection;
    if (ends_stream(frame) && nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0) {
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    }
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t code, void *connection) {
    (void)code;
    (void)connection;
    struct grpc_call *call = call_of(session, stream_id);
    if (call) {
        grpc_call_free(call);
    }
    return 0;
}

/* While the client does not read, neither does this side, so that no answers pile up in the session. */
static void write_frames(void *context) {
    struct grpc_connection *connection = context;
    struct evbuffer *output = bufferevent_get_output(connection->socket);
    ssize_t length = 1;
    while (length > 0 && evbuffer_get_length(output) < FULL_OUTPUT_BYTES) {
        const uint8_t *bytes;
        length = nghttp2_session_mem_send(connection->session, &bytes);
        if (length > 0) {
            evbuffer_add(output, bytes, length);
        }
    }
    bool is_over = evbuffer_get_length(output) == 0 && !nghttp2_session_want_read(connection->session);
    if (length < 0 || is_over) {
        grpc_connection_close(connection);
    } else if (length > 0) {
        bufferevent_disable(connection->socket, EV_READ);
    } else {
        bufferevent_enable(connection->socket, EV_READ);
    }
}

static void on_written(struct bufferevent *socket, void *connection) {
    (void)socket;
    write_frames(connection);
}

static void on_readable(struct bufferevent *socket, void *context) {
    struct grpc_connection *connection = context;
    struct evbuffer *input = bufferevent_get_input(socket);
    size_t length = evbuffer_get_length(input);
    if (nghttp2_session_mem_recv(connection->session, evbuffer_pullup(input, -1), length) < 0) {
        grpc_connection_close(connection);
        return;
    }
    evbuffer_drain(input, length);
    write_frames(connection);
}

static void on_broken(struct bufferevent *socket, short what, void *connection) {
    (void)socket;
    (void)what;
    grpc_connection_close(connection);
}

static void on_silence(void *connection) {
    grpc_connection_close(connection);
}

static void start_session(struct grpc_connection *connection) {
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_session_server_new(&connection->session, callbacks, connection);
    nghttp2_session_callbacks_del(callbacks);

    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES},
    };
    nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0, WINDOW_BYTES);
}

void grpc_connection_open(struct grpc_server *server, int descriptor) {
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &(int){IDLE_BEFORE_PROBES_S}, sizeof(int));
    struct grpc_connection *connection = memory_new(1, sizeof *connection);
    connection->server = server;
    connection->socket = bufferevent_socket_new(server->loop, descriptor, BEV_OPT_CLOSE_ON_FREE);
    bufferevent_setcb(connection->socket, on_readable, on_written, on_broken, connection);
    bufferevent_set_timeouts(connection->socket, NULL, &(struct timeval){STALLED_WRITE_S});
    connection->write_timer = watch_timer(server->loop, write_frames, connection);
    connection->greeting_timer = watch_timer(server->loop, on_silence, connection);
    watch_schedule(connection->greeting_timer, GREETING_MS);
    LIST_INSERT_HEAD(&server->connections, connection, in_server);
    server->connection_count++;
    start_session(connection);
    write_frames(connection);
}

static void grpc_connection_refuse_new_calls(struct grpc_connection *connection) {
    int32_t last_stream = nghttp2_session_get_last_proc_stream_id(connection->session);
    nghttp2_submit_goaway(connection->session, NGHTTP2_FLAG_NONE, last_stream, NGHTTP2_NO_ERROR, NULL, 0);
    watch_schedule(connection->write_timer, 0);
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t descriptor, struct sockaddr *peer,
                      int peer_size, void *context) {
    (void)listener;
    (void)peer;
    (void)peer_size;
    struct grpc_server *server = context;
    if (server->connection_count < MAX_CONNECTIONS) {
        grpc_connection_open(server, descriptor);
    } else {
        close(descriptor);
    }
}

/* With no descriptor left, the socket stays readable, and the loop would spin on it. */
static void on_accept_error(struct evconnlistener *listener, void *context) {
    struct grpc_server *server = context;
    evconnlistener_disable(listener);
    watch_schedule(server->accept_timer, ACCEPT_PAUSE_MS);
}

static void accept_again(void *context) {
    struct grpc_server *server = context;
    evconnlistener_enable(server->listener);
}

struct grpc_server *grpc_server_new(struct event_base *loop, int descriptor,
                                    const struct grpc_server_settings *settings) {
    watch_raise_descriptor_limit();
    struct grpc_server *server = memory_new(1, sizeof *server);
    server->settings = *settings;
    server->loop = loop;
    server->parsing = background_new(loop, "grpc-parse");
    server->listener = evconnlistener_new(loop, on_accept, server,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, descriptor);
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    server->accept_timer = watch_timer(loop, accept_again, server);
    return server;
}

static void stop_listening(struct grpc_server *server) {
    if (server->listener) {
        evconnlistener_free(server->listener);
        watch_free(server->accept_timer);
        server->listener = NULL;
    }
}

static void close_all(struct grpc_server *server) {
    watch_free(server->stop_timer);
    server->stop_timer = NULL;
    for (struct grpc_connection *next, *each = LIST_FIRST(&server->connections); each; each = next) {
        next = LIST_NEXT(each, in_server);
        grpc_connection_close(each);
    }
}

static void finish_stopping(void *context) {
    struct grpc_server *server = context;
    close_all(server);
    server->on_stopped(server->stop_context);
}

void grpc_server_stop(struct grpc_server *server, int64_t grace_ms, void (*on_stopped)(void *context),
                      void *context) {
    stop_listening(server);
    server->on_stopped = on_stopped;
    server->stop_context = context;
    server->stop_timer = watch_timer(server->loop, finish_stopping, server);
    watch_schedule(server->stop_timer, server->connection_count > 0 ? grace_ms : 0);
    struct grpc_connection *connection;
    LIST_FOREACH (connection, &server->connections, in_server) {
        grpc_connection_refuse_new_calls(connection);
    }
}

void grpc_server_free(struct grpc_server *server) {
    if (server) {
        stop_listening(server);
        close_all(server);
        background_free(server->parsing);
        free(server);
    }
}
