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

static void rope_table(struct step *step, struct activation *out, const struct weight *frequencies,
                       float magnitude) {
    add(step, (struct operation){OPERATION_ROPE_TABLE, out, .weight = frequencies, .scale = magnitude});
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

static void rope_store_kv(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                          const struct activation *qkv, const struct rope_args *rope_args) {
    add(step, (struct operation){OPERATION_ROPE_STORE_KV, queries, qkv, .pool = pool, .layer = layer,
                                 .rope_args = *rope_args});
}

static void mla_store_kv(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                         const struct mla *mla) {
    add(step, (struct operation){OPERATION_MLA_STORE_KV, queries, .pool = pool, .layer = layer, .mla = *mla});
}

static void attend(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale, int window,
                   const struct weight *sinks) {
    add(step, (struct operation){OPERATION_ATTEND, out, queries, .pool = (struct kv_pool *)pool,
                                 .layer = layer, .scale = scale, .window = window, .sinks = sinks});
}

static void moe(struct step *step, struct activation *out, const struct activation *in,
                const struct activation *scores, const struct experts *experts) {
    add(step, (struct operation){OPERATION_MOE, out, in, .scores = scores, .experts = experts});
}

static void add_from_host(struct step *step, struct activation *out, const struct activation *in,
                          const struct activation *scores, host_function *function, void *context) {
    add(step, (struct operation){OPERATION_ADD_FROM_HOST, out, in, .scores = scores, .function = function,
                                 .context = context});
}

static void gather(struct step *step, struct activation *out, const struct activation *in) {
    add(step, (struct operation){OPERATION_GATHER, out, in});
}

#define X(KIND, name, type, ...)                                                                             \
    static void record_##name(struct step *step, struct activation *out, const type *args) {                 \
        add(step, (struct operation){OPERATION_##KIND, out, .args.name = *args});                            \
    }
STRUCT_OPERATIONS(X)
#undef X

static const struct backend_ops RECORDER = {.embed = embed,
                                            .rope_table = rope_table,
                                            .norm = norm,
                                            .matmul = matmul,
                                            .rope_store_kv = rope_store_kv,
                                            .mla_store_kv = mla_store_kv,
                                            .attend = attend,
                                            .moe = moe,
                                            .add_from_host = add_from_host,
                                            .gather = gather,
#define X(KIND, name, ...) .name = record_##name,
                                            STRUCT_OPERATIONS(X)
#undef X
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
    case OPERATION_ROPE_TABLE:
        ops->rope_table(step, call->out, call->weight, call->scale);
        break;
    case OPERATION_NORM:
        ops->norm(step, call->out, call->in, &call->norm);
        break;
    case OPERATION_MATMUL:
        ops->matmul(step, call->out, call->in, call->weight, call->bias, call->epilogue);
        break;
    case OPERATION_ROPE_STORE_KV:
        ops->rope_store_kv(step, call->out, call->pool, call->layer, call->in, &call->rope_args);
        break;
    case OPERATION_MLA_STORE_KV:
        ops->mla_store_kv(step, call->out, call->pool, call->layer, &call->mla);
        break;
    case OPERATION_ATTEND:
        ops->attend(step, call->out, call->in, call->pool, call->layer, call->scale, call->window,
                    call->sinks);
        break;
    case OPERATION_MOE:
        ops->moe(step, call->out, call->in, call->scores, call->experts);
        break;
    case OPERATION_ADD_FROM_HOST:
        ops->add_from_host(step, call->out, call->in, call->scores, call->function, call->context);
        break;
    case OPERATION_GATHER:
        ops->gather(step, call->out, call->in);
        break;
#define X(KIND, name, ...)                                                                                   \
    case OPERATION_##KIND:                                                                                   \
        ops->name(step, call->out, &call->args.name);                                                        \
        break;
        STRUCT_OPERATIONS(X)
#undef X
    }
}
