/* The methods of LocalAI's back end, as schemas/backend.proto has them. */
#pragma once

#include <jansson.h>

#include "service/service.h"
#include "transport/grpc/grpc_server.h"

/* It outlives the server. */
struct local_ai {
    struct event_base *loop;
    struct service *service; /* NULL until a model is loaded */
    void *context;
    /* LoadModel. `options` are the worker's, by name, and valid during this. It must answer the call with
     * local_ai_answer_load, or else set its callbacks. */
    void (*load)(void *context, struct grpc_call *call, json_t *options);
};

/* All but the key. */
struct grpc_server_settings local_ai_server_settings(struct local_ai *back_end);

/* `failure` is NULL on success. */
void local_ai_answer_load(struct grpc_call *call, const struct error *failure);
