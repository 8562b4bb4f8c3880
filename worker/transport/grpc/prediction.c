#include "transport/grpc/prediction.h"

#include "base/clock.h"
#include "base/memory.h"
#include "protocol/json_text.h"
#include "schemas/backend.pb-c.h"
#include "transport/grpc/translate.h"

enum {
    MAX_BACKLOG_BYTES = 16 << 10 /* then the job leaves the engine until its client has caught up */
};

struct prediction {
    struct service *service;
    struct grpc_call *call;
    bool streamed;
    struct buffer body;
    int64_t arrived_ms;
    uint64_t default_seed;
    uint64_t ticket; /* 0 while it waits for its client */

    int prompt_tokens;
    struct choice_progress progress;
    struct buffer text; /* that is not sent yet */
};

static void release(void *context) {
    struct prediction *prediction = context;
    service_withdraw(prediction->service, prediction->ticket);
    tokens_free(&prediction->progress.tokens);
    buffer_free(&prediction->text);
    buffer_free(&prediction->body);
    free(prediction);
}

static void send_text(struct prediction *prediction) {
    Backend__Reply reply = BACKEND__REPLY__INIT;
    reply.message = (ProtobufCBinaryData){prediction->text.length, (uint8_t *)prediction->text.data};
    reply.tokens = (int32_t)prediction->progress.tokens.count;
    reply.prompt_tokens = prediction->prompt_tokens;
    grpc_call_send(prediction->call, &reply.base);
    buffer_truncate(&prediction->text, 0);
}

static void on_accepted(void *context, const struct job_terms *terms) {
    struct prediction *prediction = context;
    prediction->prompt_tokens = terms->prompt_tokens;
}

static void on_output(void *context, const struct output *output) {
    struct prediction *prediction = context;
    tokens_push(&prediction->progress.tokens, output->token.token);
    buffer_append(&prediction->text, output->text, output->text_length);
    if (output->last || (prediction->streamed && output->text_length > 0)) {
        send_text(prediction);
    }
    if (output->last) {
        grpc_call_finish(prediction->call, GRPC_OK, NULL);
        release(prediction);
    } else if (grpc_call_backlog(prediction->call) > MAX_BACKLOG_BYTES) {
        service_withdraw(prediction->service, prediction->ticket);
        prediction->ticket = 0;
    }
}

static void on_error(void *context, const struct error *error) {
    struct prediction *prediction = context;
    bool is_clients = error->code == ERROR_INVALID_REQUEST || error->code == ERROR_CONTEXT_LENGTH_EXCEEDED;
    grpc_call_finish(prediction->call, is_clients ? GRPC_INVALID_ARGUMENT : GRPC_INTERNAL, error->message);
    release(prediction);
}

static void keep_running(void *context) {
    static const struct job_listener listener = {on_accepted, on_output, on_error};
    struct prediction *prediction = context;
    if (prediction->ticket != 0) {
        return;
    }
    struct submission submission = {
        .body = prediction->body.data,
        .length = prediction->body.length,
        .published_ms = prediction->arrived_ms,
        .default_seed = prediction->default_seed,
        .progress = &prediction->progress,
        .progress_count = prediction->progress.tokens.count > 0,
    };
    prediction->ticket = service_submit(prediction->service, &submission, &listener, prediction);
}

void prediction_start(struct service *service, struct grpc_call *call, const ProtobufCMessage *options,
                      bool streamed) {
    struct error error;
    json_t *job = translate_prediction(options, &error);
    if (!job) {
        grpc_call_finish(call, GRPC_INVALID_ARGUMENT, error.message);
        return;
    }
    struct prediction *prediction = memory_new(1, sizeof *prediction);
    *prediction = (struct prediction){service, call, streamed, .arrived_ms = clock_unix_ms()};
    evutil_secure_rng_get_bytes(&prediction->default_seed, sizeof prediction->default_seed);
    json_text_append(&prediction->body, job);
    json_decref(job);
    grpc_call_listen(call, &(struct grpc_call_listener){release, keep_running}, prediction);
    keep_running(prediction);
}
