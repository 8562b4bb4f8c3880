/* Routed experts that run on a CPU back end, for a model that is otherwise on a GPU. */
#pragma once

#include "model/config.h"

struct host_experts;

/* What one layer gives host_experts_run as its context. */
struct host_layer {
    struct host_experts *host;
    const struct experts *experts; /* made by the host's back end */
    bool is_given;                 /* as in struct gating */
};

/* Whether a model on `backend` has experts that could move to the host. */
bool host_experts_can_serve(const struct backend *backend, const struct model_config *config);

/* `cpu` has been reserved for `rows` rows and as many positions. */
struct host_experts *host_experts_new(struct backend *cpu, const struct model_config *config, int rows,
                                      struct error *error);
void host_experts_free(struct host_experts *host); /* takes NULL */

struct backend *host_experts_backend(const struct host_experts *host);

/* A host_function over a `struct host_layer`. One thread at a time. */
void host_experts_run(void *context, float *out, const float *in, const float *scores, int rows);
