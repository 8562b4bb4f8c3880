#include "redis/redis_socket.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

/* ---- TLS, through OpenSSL itself, since hiredis has none before 1.0 ---- */

static bool refuse_file(const char *parameter, struct error *error) {
    ERR_clear_error();
    return error_set(error, ERROR_SETUP, "--redis: its %s is not a readable PEM file of that kind",
                     parameter);
}

static bool load_files(SSL_CTX *context, const struct redis_url *url, struct error *error) {
    if (!url->authorities_file) {
        SSL_CTX_set_default_verify_paths(context);
    } else if (!SSL_CTX_load_verify_locations(context, url->authorities_file, NULL)) {
        return refuse_file("ssl_ca_certs", error);
    }
    if (url->certificate_file && !SSL_CTX_use_certificate_chain_file(context, url->certificate_file)) {
        return refuse_file("ssl_certfile", error);
    }
    const char *key_file = url->key_file ? url->key_file : url->certificate_file;
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* or an encrypted key would ask at the terminal */
    return !key_file || SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) ||
           refuse_file("ssl_keyfile", error);
}

static SSL_CTX *new_context(const struct redis_url *url, struct error *error) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context) {
        error_set(error, ERROR_SETUP, "--redis: OpenSSL offers no TLS; check its configuration");
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!load_files(context, url, error)) {
        SSL_CTX_free(context);
        return NULL;
    }
    return context;
}

bool redis_socket_read_url(struct redis_url *url, SSL_CTX **context, const char *text, struct error *error) {
    if (!redis_url_parse(url, text, error)) {
        return false;
    }
    *context = url->uses_tls ? new_context(url, error) : NULL;
    if (url->uses_tls && !*context) {
        redis_url_free(url);
        return false;
    }
    return true;
}

/* It accepts only a certificate for the URL's host. */
static SSL *new_tls_session(SSL_CTX *context, const struct redis_url *url) {
    SSL *session = SSL_new(context);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), url->host)) {
        SSL_set1_host(session, url->host);
        SSL_set_tlsext_host_name(session, url->host);
    }
    return session;
}

static bool explain_tls_failure(const SSL *session, unsigned long code, struct error *error) {
    long verdict = SSL_get_verify_result(session);
    const char *reason = ERR_reason_error_string(code);
    ERR_clear_error();
    if (verdict != X509_V_OK) {
        return error_set(error, ERROR_SETUP,
                         "its certificate is refused (%s); check the host, and ssl_ca_certs",
                         X509_verify_cert_error_string(verdict));
    }
    return error_set(error, ERROR_SETUP, "TLS failed (%s)", reason ? reason : "the connection was closed");
}

/* ---- The socket ---- */

enum {
    WRITE_BYTES = 1 << 20 /* in one turn of the loop */
};

struct redis_socket {
    struct bufferevent *channel; /* NULL once freed from a handler */
    redisReader *reader;
    struct redis_socket_handlers handlers;
    bool is_reading;
};

static void close_socket(struct redis_socket *connection, const char *reason) {
    bufferevent_disable(connection->channel, EV_READ | EV_WRITE);
    connection->handlers.on_close(connection->handlers.context, reason);
}

static void on_readable(struct bufferevent *channel, void *argument) {
    struct redis_socket *connection = argument;
    struct evbuffer *input = bufferevent_get_input(channel);
    size_t length = evbuffer_get_length(input);
    redisReaderFeed(connection->reader, (const char *)evbuffer_pullup(input, -1), length);
    evbuffer_drain(input, length);
    connection->is_reading = true;
    void *reply;
    int status = REDIS_OK;
    while (connection->channel && (status = redisReaderGetReply(connection->reader, &reply)) == REDIS_OK &&
           reply) {
        connection->handlers.on_reply(connection->handlers.context, reply);
    }
    connection->is_reading = false;
    if (!connection->channel) {
        redis_socket_free(connection);
    } else if (status != REDIS_OK) {
        close_socket(connection, "it does not speak Redis's protocol");
    }
}

static void on_event(struct bufferevent *channel, short what, void *argument) {
    if (what & BEV_EVENT_CONNECTED) {
        return;
    }
    int failure = what & BEV_EVENT_ERROR ? errno : 0;
    const SSL *session = bufferevent_openssl_get_ssl(channel);
    unsigned long code = session ? bufferevent_get_openssl_error(channel) : 0;
    struct error error;
    if (session && code && code != SSL_ERROR_SYSCALL) {
        explain_tls_failure(session, code, &error);
    } else {
        error_set(&error, ERROR_SETUP, "%s", failure ? strerror(failure) : "the connection was closed");
    }
    close_socket(argument, error.message);
}

static int start_connecting(const struct addrinfo *address, int port) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } peer;
    memcpy(&peer, address->ai_addr, address->ai_addrlen);
    *(address->ai_family == AF_INET ? &peer.v4.sin_port : &peer.v6.sin6_port) = htons(port);
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) {
        return -1;
    }
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(descriptor, &peer.any, address->ai_addrlen) != 0 && errno != EINPROGRESS) {
        int failure = errno;
        close(descriptor);
        errno = failure;
        return -1;
    }
    return descriptor;
}

struct redis_socket *redis_socket_new(struct event_base *loop, const struct redis_url *url, SSL_CTX *tls,
                                      const struct addrinfo *address, struct redis_socket_handlers handlers,
                                      struct error *error) {
    int descriptor = start_connecting(address, url->port);
    if (descriptor < 0) {
        error_set(error, ERROR_SETUP, "%s", strerror(errno));
        return NULL;
    }
    struct redis_socket *connection = memory_new(1, sizeof *connection);
    connection->handlers = handlers;
    connection->reader = redisReaderCreate();
    /* Deferred, or a write over TLS could call a handler from within redis_socket_send. */
    connection->channel = tls ? bufferevent_openssl_socket_new(
                                    loop, descriptor, new_tls_session(tls, url), BUFFEREVENT_SSL_CONNECTING,
                                    BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS)
                              : bufferevent_socket_new(loop, descriptor, BEV_OPT_CLOSE_ON_FREE);
    bufferevent_set_max_single_write(connection->channel, WRITE_BYTES);
    bufferevent_setcb(connection->channel, on_readable, NULL, on_event, connection);
    bufferevent_enable(connection->channel, EV_READ | EV_WRITE);
    return connection;
}

void redis_socket_send(struct redis_socket *connection, const char *bytes, size_t length) {
    bufferevent_write(connection->channel, bytes, length);
}

void redis_socket_free(struct redis_socket *connection) {
    if (connection && connection->channel) {
        bufferevent_free(connection->channel);
        connection->channel = NULL;
    }
    if (connection && !connection->is_reading) {
        redisReaderFree(connection->reader);
        free(connection);
    }
}
