/* The options of the HTTP API, which the worker and the gateway share. */
#pragma once

#include "base/options.h"

struct http_settings {
    const char *address;         /* [HOST:]PORT, or NULL */
    struct option_list api_keys; /* with none, no request needs one */
    int max_jobs;
    int max_connections;
    int timeout_s;
    int shutdown_timeout_s;
};

enum {
    HTTP_SPEC_COUNT = 6
};

/* Their offsets are in a struct http_settings. */
extern const struct option_spec HTTP_SPECS[HTTP_SPEC_COUNT];
