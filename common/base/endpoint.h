/* The two ends of a TCP connection. Their sockets do not block. */
#pragma once

#include "base/error.h"

enum {
    ENDPOINT_ADDRESS_SIZE = 80
};

struct endpoint {
    int descriptor;
    char address[ENDPOINT_ADDRESS_SIZE]; /* for others to dial: IPV4:PORT or [IPV6]:PORT */
};

/* Listens on [HOST:]PORT: on loopback without a host, and on any free port with 0. With a host that means
 * every interface, the address is that of the machine's name. May block to look a name up. */
bool endpoint_listen(struct endpoint *endpoint, const char *where, struct error *error);

/* Starts to connect to such an address, and returns the socket, or -1. */
int endpoint_dial(const char *address, struct error *error);
