/* The executor of a worker: jobs go to its own service. */
#pragma once

#include "http/executor.h"
#include "service/service.h"

/* What it points to outlives the API. */
struct local_executor {
    const bool *is_serving; /* whether the whole worker is */
    int watchdog_s;
    const char *(*find_trouble)(const void *worker); /* why a worker that serves is not ready, or NULL */
    const void *worker;

    /* NULL until a model is loaded: */
    struct service *service;
    const char *model;
};

extern const struct executor_ops LOCAL_EXECUTOR_OPS;
