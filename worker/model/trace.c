#include "model/trace.h"

#include "base/memory.h"

/* A pass only hands its step on, so here the step is the trace. */
static void add(struct step *step, struct operation operation) {
    struct trace *trace = (struct trace *)step;
    trace->operations = memory_grow(trace->operations, &trace->capacity, trace->count + 1, sizeof operation);
    trace->operations[trace->count++] = operation;
}

static void embed(struct step *step, struct activation *out, const struct embedding *embedding) {
    add(step, (struct operation){OPERATION_EMBED, out, .embedding = *embedding});
}

static void angles(struct step *step, struct activation *out, const struct weight *frequencies,
                   float magnitude) {
    add(step, (struct operation){OPERATION_ANGLES, out, .weight = frequencies, .scale = magnitude});
}

static void norm(struct step *step, struct activation *out, const struct activation *in,
                 const struct norm *norm) {
    add(step, (struct operation){OPERATION_NORM, out, in, .norm = *norm});
}

static void matmul(struct step *step, struct activation *out, const struct activation *in,
                   const struct weight *weight, const struct weight *bias, enum epilogue epilogue) {
    add(step,
        (struct operation){OPERATION_MATMUL, out, in, .weight = weight, .bias = bias, .epilogue = epilogue});
}

static void rotate_and_store(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                             const struct activation *qkv, const struct rotation *rotation) {
    add(step, (struct operation){OPERATION_ROTATE_AND_STORE, queries, qkv, .pool = pool, .layer = layer,
                                 .rotation = *rotation});
}

static void store_latent(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                         const struct latent *latent) {
    add(step,
        (struct operation){OPERATION_STORE_LATENT, queries, .pool = pool, .layer = layer, .latent = *latent});
}

static void attend(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale, int window) {
    add(step, (struct operation){OPERATION_ATTEND, out, queries, .pool = (struct kv_pool *)pool,
                                 .layer = layer, .scale = scale, .window = window});
}

static void mix_experts(struct step *step, struct activation *out, const struct activation *in,
                        const struct activation *scores, const struct experts *experts) {
    add(step, (struct operation){OPERATION_MIX_EXPERTS, out, in, .scores = scores, .experts = experts});
}

static void add_from_host(struct step *step, struct activation *out, const struct activation *in,
                          const struct activation *scores, host_function *function, void *context) {
    add(step, (struct operation){OPERATION_ADD_FROM_HOST, out, in, .scores = scores, .function = function,
                                 .context = context});
}

static void gather(struct step *step, struct activation *out, const struct activation *in) {
    add(step, (struct operation){OPERATION_GATHER, out, in});
}

static const struct backend_ops RECORDER = {
    .embed = embed,
    .angles = angles,
    .norm = norm,
    .matmul = matmul,
    .rotate_and_store = rotate_and_store,
    .store_latent = store_latent,
    .attend = attend,
    .mix_experts = mix_experts,
    .add_from_host = add_from_host,
    .gather = gather,
};

struct trace trace_record(struct forward *forward) {
    const struct backend_ops *ops = forward->ops;
    struct trace trace = {0};
    forward->ops = &RECORDER;
    forward_run(forward, (struct step *)&trace);
    forward->ops = ops;
    for (size_t i = 0; i < trace.count; i++) {
        trace.operations[i].ops = ops;
    }
    return trace;
}

void trace_run_operation(void *context, struct step *step) {
    const struct operation *call = context;
    const struct backend_ops *ops = call->ops;
    switch (call->kind) {
    case OPERATION_EMBED:
        ops->embed(step, call->out, &call->embedding);
        break;
    case OPERATION_ANGLES:
        ops->angles(step, call->out, call->weight, call->scale);
        break;
    case OPERATION_NORM:
        ops->norm(step, call->out, call->in, &call->norm);
        break;
    case OPERATION_MATMUL:
        ops->matmul(step, call->out, call->in, call->weight, call->bias, call->epilogue);
        break;
    case OPERATION_ROTATE_AND_STORE:
        ops->rotate_and_store(step, call->out, call->pool, call->layer, call->in, &call->rotation);
        break;
    case OPERATION_STORE_LATENT:
        ops->store_latent(step, call->out, call->pool, call->layer, &call->latent);
        break;
    case OPERATION_ATTEND:
        ops->attend(step, call->out, call->in, call->pool, call->layer, call->scale, call->window);
        break;
    case OPERATION_MIX_EXPERTS:
        ops->mix_experts(step, call->out, call->in, call->scores, call->experts);
        break;
    case OPERATION_ADD_FROM_HOST:
        ops->add_from_host(step, call->out, call->in, call->scores, call->function, call->context);
        break;
    case OPERATION_GATHER:
        ops->gather(step, call->out, call->in);
        break;
    }
}
