#include "base/tcp.h"

#include <errno.h>
#include <event2/util.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    MAX_PORT = 65535
};

static bool split(char host[NI_MAXHOST], const char **port, const char *where, struct error *error) {
    const char *colon = strrchr(where, ':');
    *port = colon ? colon + 1 : where;
    size_t digits = strspn(*port, "0123456789");
    if (digits == 0 || (*port)[digits] || strtol(*port, NULL, 10) > MAX_PORT || colon == where) {
        return error_set(error, ERROR_SETUP, "give [HOST:]PORT, with a port from 0 to %d", MAX_PORT);
    }
    if (!colon) {
        snprintf(host, NI_MAXHOST, "127.0.0.1");
    } else if (where[0] == '[' && colon[-1] == ']') {
        snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - where) - 2, where + 1);
    } else {
        snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - where), where);
    }
    return true;
}

static struct addrinfo *look_up(const char *host, const char *port, int family, struct error *error) {
    struct addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int status = getaddrinfo(host, port, &hints, &found);
    if (status != 0) {
        error_set(error, ERROR_SETUP, "cannot find the address of %s: %s", host, gai_strerror(status));
    }
    return found;
}

static int new_socket(int family) {
    return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int give_up(int descriptor, struct error *error) {
    error_set(error, ERROR_SETUP, "%s", strerror(errno));
    if (descriptor >= 0) {
        close(descriptor);
    }
    return -1;
}

static int listen_on(const struct addrinfo *address, struct error *error) {
    int descriptor = new_socket(address->ai_family);
    if (descriptor < 0 || evutil_make_listen_socket_reuseable(descriptor) != 0 ||
        bind(descriptor, address->ai_addr, address->ai_addrlen) != 0 || listen(descriptor, SOMAXCONN) != 0) {
        return give_up(descriptor, error);
    }
    return descriptor;
}

static bool find_own_host(char host[NI_MAXHOST], int family, struct error *error) {
    gethostname(host, NI_MAXHOST);
    struct addrinfo *own = look_up(host, NULL, family, error);
    if (!own) {
        return error_prefix(error, "give the address at which other workers reach this one");
    }
    getnameinfo(own->ai_addr, own->ai_addrlen, host, NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(own);
    return true;
}

static bool find_address(struct tcp_port *tcp_port, int family, struct error *error) {
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    getsockname(tcp_port->descriptor, (struct sockaddr *)&bound, &size);
    getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    bool every_interface = strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
    if (every_interface && !find_own_host(host, family, error)) {
        close(tcp_port->descriptor);
        return false;
    }
    snprintf(tcp_port->address, sizeof tcp_port->address, family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
             port);
    return true;
}

bool tcp_listen(struct tcp_port *tcp_port, const char *where, struct error *error) {
    char host[NI_MAXHOST];
    const char *port;
    struct addrinfo *found = split(host, &port, where, error) ? look_up(host, port, AF_UNSPEC, error) : NULL;
    if (!found) {
        return false;
    }
    int family = found->ai_family;
    tcp_port->descriptor = listen_on(found, error);
    freeaddrinfo(found);
    return tcp_port->descriptor >= 0 && find_address(tcp_port, family, error);
}

int tcp_dial(const char *address, struct error *error) {
    struct sockaddr_storage peer;
    int size = sizeof peer;
    if (evutil_parse_sockaddr_port(address, (struct sockaddr *)&peer, &size) != 0) {
        error_set(error, ERROR_SETUP, "that is no numeric address");
        return -1;
    }
    int descriptor = new_socket(peer.ss_family);
    if (descriptor < 0 ||
        (connect(descriptor, (struct sockaddr *)&peer, size) != 0 && errno != EINPROGRESS)) {
        return give_up(descriptor, error);
    }
    return descriptor;
}
