#include "http/server/http_settings.h"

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
