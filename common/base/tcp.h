/* The two ends of a TCP connection. Their sockets do not block. */
#pragma once

#include "base/error.h"

enum {
    TCP_ADDRESS_SIZE = 80
};

struct tcp_port {
    int descriptor;
    char address[TCP_ADDRESS_SIZE]; /* for others to dial: IPV4:PORT or [IPV6]:PORT */
};

/* Listens on [HOST:]PORT: on loopback without a host, and on any free port with 0. With a host that means
 * every interface, the address is that of the machine's name. May block to look a name up. */
bool tcp_listen(struct tcp_port *tcp_port, const char *where, struct error *error);

/* Starts to connect to such an address, and returns the socket, or -1. */
int tcp_dial(const char *address, struct error *error);
