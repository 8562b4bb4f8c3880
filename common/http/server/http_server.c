#include "http/server/http_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/tcp.h"
#include "http/server/http_connection.h"
#include "protocol/job_body.h"
#include "protocol/reply.h"

enum {
    MAX_HEADER_BYTES = 64 << 10,
    MAX_READ_BODY_BYTES = 2 * MAX_JOB_BYTES, /* up to here the API refuses a body, in clearer words */
    LINGER_MS = 1000,
    LINGERING_CONNECTIONS = 128,
    OTHER_DESCRIPTORS = 256,
    MAX_HELD_BYTES = 256 << 20,
    SMALL_BYTES = 64 << 10, /* such requests and answers pass whatever the others hold */
    STALL_MS = 1000,        /* a stream that is not read for so long is evicted even for a new request */
    UNSENT_KERNEL_BYTES = 64 << 10,
    MAX_WRITE_BYTES = 4 << 20, /* in one turn of the loop; libevent's own is 16 KiB */
};

#define HTTP(member) offsetof(struct http_settings, member)

const struct option_spec HTTP_SPECS[HTTP_SPEC_COUNT] = {
    {"http", OPTION_TEXT, HTTP(address), "[HOST:]PORT",
     "Serve the OpenAI API here: loopback unless a host is given; port 0 picks one"},
    {"api-key", OPTION_LIST, HTTP(api_keys), "KEY",
     "A key that lets in HTTP requests, which need one except for /health, /ready and /metrics; repeatable",
     .lists_keys = true},
    {"http-max-jobs", OPTION_INTEGER, HTTP(max_jobs), "N",
     "The most HTTP jobs, running or queued; more get 429", "2048", 1, 1 << 20},
    {"http-max-connections", OPTION_INTEGER, HTTP(max_connections), "N",
     "The most open connections; more get 429", "4096", 1, 1 << 20},
    {"http-timeout-s", OPTION_INTEGER, HTTP(timeout_s), "SECONDS",
     "For how long a client may be idle, take over sending a request, or read nothing", "75", 1, 86400},
    {"shutdown-timeout-s", OPTION_INTEGER, HTTP(shutdown_timeout_s), "SECONDS",
     "For how long answers that no other worker can continue may go on after SIGTERM", "20", 0, 86400},
};

const char EXCHANGE_NO_ROOM[] = "the open requests and their answers hold 256 MiB; try again later";

struct http_server {
    struct event_base *loop;
    const struct http_settings *settings;
    void (*on_request)(void *context, struct exchange *exchange);
    void *context;
    struct tcp_port tcp_port;
    struct evhttp *http;
    struct evhttp_bound_socket *listener; /* NULL once stopping */
    LIST_HEAD(, connection) connections;
    struct map by_socket;
    int max_connections;
    int lingering_count;
    size_t held_bytes;

    struct watch *stop_timer;
    bool is_overdue;
    void (*on_stopped)(void *context);
    void *stop_context;
};

enum phase {
    PHASE_READING,
    PHASE_ANSWERING,
    PHASE_LINGERING, /* refused: what still comes is dropped, since closing now would lose the refusal */
};

struct connection {
    LIST_ENTRY(connection) in_server;
    struct http_server *server;
    struct bufferevent *socket;
    struct evhttp_connection *http;
    struct evbuffer_cb_entry *input_counter;
    struct evbuffer_cb_entry *output_counter;
    struct watch *timer;
    enum phase phase;
    size_t held_bytes;    /* of its present request, the answer to that, and what is pipelined behind */
    size_t answer_bytes;  /* among those */
    size_t backlog_bytes; /* among those too: what its client has yet to take of a stream */
    int64_t read_ms;      /* when the client last took some of that, or had it all */
    int64_t began_ms;     /* when that request began to arrive */
    struct exchange exchange;
};

static void hold_bytes(struct connection *connection, size_t bytes) {
    connection->server->held_bytes += bytes - connection->held_bytes;
    connection->held_bytes = bytes;
}

static void on_closed(struct evhttp_connection *http, void *context) {
    (void)http;
    struct connection *connection = context;
    struct http_server *server = connection->server;
    exchange_lose(&connection->exchange);
    evbuffer_remove_cb_entry(bufferevent_get_input(connection->socket), connection->input_counter);
    evbuffer_remove_cb_entry(bufferevent_get_output(connection->socket), connection->output_counter);
    hold_bytes(connection, 0);
    server->lingering_count -= connection->phase == PHASE_LINGERING;
    watch_free(connection->timer);
    map_remove(&server->by_socket, &connection->socket, sizeof(void *));
    LIST_REMOVE(connection, in_server);
    free(connection);
    if (server->stop_timer && LIST_EMPTY(&server->connections)) {
        watch_schedule(server->stop_timer, 0);
    }
}

static void on_timeout(void *context);

static void close_after(struct connection *connection, int64_t delay_ms) {
    watch_free(connection->timer);
    connection->timer = watch_timer(connection->server->loop, on_timeout, connection);
    watch_schedule(connection->timer, delay_ms);
}

static void await_client(struct connection *connection) {
    const struct http_server *server = connection->server;
    connection->began_ms = clock_monotonic_ms();
    close_after(connection, server->listener ? (int64_t)server->settings->timeout_s * 1000 : 0);
}

static void discard_input(struct bufferevent *socket, void *context) {
    (void)context;
    evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
}

/* Answers a request that has not arrived whole, which libevent has no call for. */
static void reject_early(struct connection *connection, int status, const char *code, const char *message) {
    struct buffer body = {0};
    struct buffer answer = {0};
    reply_write_error(&body, status, code, message);
    buffer_format(&answer,
                  "HTTP/1.1 %d Refused\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n"
                  "Retry-After: 1\r\nConnection: close\r\n\r\n%s",
                  status, body.length, body.data);
    send(bufferevent_getfd(connection->socket), answer.data, answer.length, MSG_NOSIGNAL);
    buffer_free(&body);
    buffer_free(&answer);
    connection->phase = PHASE_LINGERING;
    connection->server->lingering_count++;
    discard_input(connection->socket, NULL);
    hold_bytes(connection, 0);
    bufferevent_setcb(connection->socket, discard_input, NULL, NULL, NULL);
    close_after(connection, LINGER_MS);
}

static void on_timeout(void *context) {
    struct connection *connection = context;
    if (connection->phase == PHASE_READING && connection->held_bytes > 0 && connection->server->listener) {
        reject_early(connection, STATUS_TIMEOUT, "request_timeout",
                     "the request took too long to arrive (--http-timeout-s)");
    } else {
        evhttp_connection_free(connection->http);
    }
}

static struct connection *oldest_large_upload(const struct http_server *server) {
    struct connection *oldest = NULL;
    struct connection *connection;
    LIST_FOREACH (connection, &server->connections, in_server) {
        if (connection->phase == PHASE_READING && connection->held_bytes > SMALL_BYTES &&
            (!oldest || connection->began_ms <= oldest->began_ms)) {
            oldest = connection;
        }
    }
    return oldest;
}

/* Among the large backlogs that were last read by `read_by_ms`. */
static struct connection *longest_unread_stream(const struct http_server *server, int64_t read_by_ms) {
    struct connection *longest = NULL;
    struct connection *connection;
    LIST_FOREACH (connection, &server->connections, in_server) {
        if (connection->backlog_bytes > SMALL_BYTES && connection->read_ms <= read_by_ms) {
            longest = connection;
            read_by_ms = connection->read_ms;
        }
    }
    return longest;
}

/* An error event would only wait behind the backlog, so the connection is closed. */
static void evict(struct connection *connection) {
    connection->exchange.is_evicted = true;
    connection->answer_bytes = 0;
    connection->backlog_bytes = 0;
    hold_bytes(connection, 0);
    bufferevent_disable(connection->socket, EV_READ | EV_WRITE);
    close_after(connection, 0);
}

/* Evicts stalled streams, and then large uploads, until `bytes` more fit. An upload is not authenticated yet,
 * so it must not be able to crowd out others. */
static bool clear_room(struct http_server *server, size_t bytes) {
    while (server->held_bytes + bytes > MAX_HELD_BYTES) {
        struct connection *stalled = longest_unread_stream(server, clock_monotonic_ms() - STALL_MS);
        struct connection *upload = stalled ? NULL : oldest_large_upload(server);
        if (stalled) {
            evict(stalled);
        } else if (upload) {
            reject_early(upload, STATUS_BUSY, "server_busy", EXCHANGE_NO_ROOM);
        } else {
            return false;
        }
    }
    return true;
}

static void count_backlog(struct connection *connection) {
    if (connection->exchange.is_streaming && !connection->exchange.is_evicted) {
        size_t bytes = exchange_backlog(&connection->exchange);
        hold_bytes(connection, connection->held_bytes - connection->backlog_bytes + bytes);
        connection->backlog_bytes = bytes;
    }
}

/* A stream that has begun cannot be refused, so the slowest readers are evicted. */
void connection_hold_backlog(struct connection *connection) {
    if (connection->backlog_bytes == 0) {
        connection->read_ms = clock_monotonic_ms();
    }
    count_backlog(connection);
    while (connection->backlog_bytes > SMALL_BYTES && !clear_room(connection->server, 0)) {
        evict(longest_unread_stream(connection->server, INT64_MAX));
    }
}

static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *context) {
    (void)output;
    struct connection *connection = context;
    if (change->n_deleted > 0 && connection->phase == PHASE_ANSWERING) {
        connection->read_ms = clock_monotonic_ms();
        count_backlog(connection);
    }
}

bool exchange_hold_answer(struct exchange *exchange, size_t bytes) {
    struct connection *connection = exchange->connection;
    if (connection->exchange.is_evicted) {
        return true;
    }
    hold_bytes(connection, connection->held_bytes - connection->answer_bytes);
    connection->answer_bytes = 0;
    bool fits = bytes <= SMALL_BYTES || clear_room(connection->server, bytes);
    connection->answer_bytes = fits && !connection->exchange.is_evicted ? bytes : 0;
    hold_bytes(connection, connection->held_bytes + connection->answer_bytes);
    return fits;
}

/* Reading goes on behind a request that is being answered, since only that shows whether the client left. */
static void limit_pipeline(struct connection *connection, size_t bytes) {
    if (bytes > MAX_READ_BODY_BYTES || (bytes > SMALL_BYTES && !clear_room(connection->server, 0))) {
        bufferevent_disable(connection->socket, EV_READ);
        close_after(connection, 0);
    }
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context) {
    struct connection *connection = context;
    if (connection->phase == PHASE_LINGERING || connection->exchange.is_evicted || change->n_added == 0) {
        return;
    }
    if (connection->phase == PHASE_READING && connection->held_bytes == 0) {
        await_client(connection);
    }
    hold_bytes(connection, connection->held_bytes + change->n_added);
    if (connection->phase == PHASE_ANSWERING) {
        limit_pipeline(connection, evbuffer_get_length(input));
    } else if (connection->held_bytes > SMALL_BYTES) {
        clear_room(connection->server, 0);
    }
}

static void on_answered(struct evhttp_request *request, void *context) {
    (void)request;
    struct connection *connection = context;
    if (connection->exchange.is_evicted) {
        return;
    }
    connection->phase = PHASE_READING;
    connection->answer_bytes = 0;
    connection->backlog_bytes = 0;
    hold_bytes(connection, evbuffer_get_length(bufferevent_get_input(connection->socket)));
    await_client(connection);
}

/* libevent stops reading during an exchange, and so would not see the client leave. */
static void watch_for_leaving(struct bufferevent *socket) {
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *argument;
    bufferevent_getcb(socket, NULL, &on_write, &on_event, &argument);
    bufferevent_setcb(socket, NULL, on_write, on_event, argument);
    bufferevent_enable(socket, EV_READ);
}

static void connection_take_request(struct evhttp_request *request, void *context) {
    struct http_server *server = context;
    struct bufferevent *socket = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    struct connection *connection = map_get(&server->by_socket, &socket, sizeof(void *));
    connection->phase = PHASE_ANSWERING;
    watch_free(connection->timer);
    connection->timer = NULL;
    watch_for_leaving(socket);
    evhttp_request_set_on_complete_cb(request, on_answered, connection);
    exchange_begin(&connection->exchange, connection, request, socket);
    server->on_request(server->context, &connection->exchange);
}

static void tune_socket(struct bufferevent *socket, int timeout_s) {
    int descriptor = bufferevent_getfd(socket);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(descriptor, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_KERNEL_BYTES}, sizeof(int));
    bufferevent_set_max_single_write(socket, MAX_WRITE_BYTES);
    bufferevent_set_timeouts(socket, NULL, &(struct timeval){.tv_sec = timeout_s});
}

/* libevent names a connection only with its first whole request. But before any byte is read, it has made the
 * connection the argument of the socket's callbacks. */
static void register_connection(evutil_socket_t unused, short what, void *context) {
    (void)unused;
    (void)what;
    struct connection *connection = context;
    struct http_server *server = connection->server;
    bufferevent_getcb(connection->socket, NULL, NULL, NULL, (void **)&connection->http);
    evhttp_connection_set_closecb(connection->http, on_closed, connection);
    connection->output_counter =
        evbuffer_add_cb(bufferevent_get_output(connection->socket), on_output, connection);
    connection->input_counter =
        evbuffer_add_cb(bufferevent_get_input(connection->socket), on_input, connection);
    LIST_INSERT_HEAD(&server->connections, connection, in_server);
    map_put(&server->by_socket, &connection->socket, sizeof(void *), connection);
    tune_socket(connection->socket, server->settings->timeout_s);
    await_client(connection);

    if (http_server_connection_count(server) > server->max_connections) {
        reject_early(connection, STATUS_BUSY, "server_busy",
                     "too many connections are open (--http-max-connections); try again later");
        if (server->lingering_count > LINGERING_CONNECTIONS) {
            evhttp_connection_free(connection->http);
        }
    }
}

static struct bufferevent *connection_new(struct event_base *loop, void *server) {
    struct connection *connection = memory_new(1, sizeof *connection);
    connection->server = server;
    connection->socket = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    event_base_once(loop, -1, EV_TIMEOUT, register_connection, connection, NULL);
    return connection->socket;
}

/* Closes the connections that are not answering, and the others once they have answered. */
static void connection_drain_all(struct http_server *server) {
    struct connection *connection;
    LIST_FOREACH (connection, &server->connections, in_server) {
        connection->exchange.is_last = true;
        if (connection->phase != PHASE_ANSWERING) {
            close_after(connection, 0);
        }
    }
}

static void connection_expire_all(struct http_server *server) {
    struct connection *next = LIST_FIRST(&server->connections);
    while (next) {
        struct exchange *exchange = &next->exchange;
        next = LIST_NEXT(next, in_server);
        if (exchange->request && !exchange->is_evicted && exchange->callbacks->on_overdue) {
            exchange->callbacks->on_overdue(exchange->context);
        }
    }
}

static int make_room_for(int connections) {
    int limit = watch_raise_descriptor_limit();
    int room = MAX(limit - OTHER_DESCRIPTORS - LINGERING_CONNECTIONS, 1);
    if (room < connections) {
        log_warning("the limit on open files leaves room for %d HTTP connections: raise it with ulimit -n",
                    room);
    }
    return MIN(room, connections);
}

struct http_server *http_server_new(struct event_base *loop, const struct http_settings *settings,
                                    void (*on_request)(void *context, struct exchange *exchange),
                                    void *context, struct error *error) {
    struct tcp_port tcp_port;
    if (!tcp_listen(&tcp_port, settings->address, error)) {
        error_prefix(error, "--http");
        return NULL;
    }
    struct http_server *server = memory_new(1, sizeof *server);
    *server = (struct http_server){loop, settings, on_request, context, tcp_port, evhttp_new(loop)};
    server->max_connections = make_room_for(settings->max_connections);
    evhttp_set_allowed_methods(server->http, UINT16_MAX);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, MAX_READ_BODY_BYTES);
    evhttp_set_bevcb(server->http, connection_new, server);
    evhttp_set_gencb(server->http, connection_take_request, server);
    server->listener = evhttp_accept_socket_with_handle(server->http, tcp_port.descriptor);
    return server;
}

const char *http_server_address(const struct http_server *server) {
    return server->tcp_port.address;
}

int http_server_connection_count(const struct http_server *server) {
    return (int)server->by_socket.count - server->lingering_count;
}

static void on_stop_timer(void *context) {
    struct http_server *server = context;
    if (server->is_overdue || LIST_EMPTY(&server->connections)) {
        watch_free(server->stop_timer);
        server->stop_timer = NULL;
        server->on_stopped(server->stop_context);
        return;
    }
    server->is_overdue = true;
    watch_schedule(server->stop_timer, LINGER_MS);
    connection_expire_all(server);
}

void http_server_stop(struct http_server *server, void (*on_stopped)(void *context), void *context) {
    evhttp_del_accept_socket(server->http, server->listener);
    server->listener = NULL;
    server->on_stopped = on_stopped;
    server->stop_context = context;
    server->stop_timer = watch_timer(server->loop, on_stop_timer, server);
    watch_schedule(server->stop_timer, LIST_EMPTY(&server->connections)
                                           ? 0
                                           : (int64_t)server->settings->shutdown_timeout_s * 1000);
    connection_drain_all(server);
}

void http_server_free(struct http_server *server) {
    if (server) {
        evhttp_free(server->http);
        watch_free(server->stop_timer);
        map_free(&server->by_socket, NULL);
        free(server);
    }
}
