/* How long a client of the fleet waits for what. */
#pragma once

enum {
    SILENCE_MS = 3000,      /* after this it looks for the cause of a silence, and a command says so */
    REQUEST_MS = 10000,     /* after this a broker counts as unreachable */
    PROBE_MS = 1000,        /* for a question that can be asked again later */
    BROKER_SKEW_MS = 60000, /* how far the brokers' clocks may differ among themselves */
};
