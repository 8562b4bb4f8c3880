#include "transport/grpc/prediction.h"

#include "base/memory.h"
#include "protocol/json_text.h"
#include "schemas/backend.pb-c.h"
#include "service/pausable.h"
#include "transport/grpc/translate.h"

enum {
    MAX_BACKLOG_BYTES = 16 << 10 /* then the job leaves the engine until its client has caught up */
};

struct prediction {
    struct grpc_call *call;
    bool streamed;
    struct pausable *job;
    int prompt_tokens;
    int completion_tokens;
    struct buffer text; /* that is not sent yet */
};

static void release(void *context) {
    struct prediction *prediction = context;
    pausable_free(prediction->job);
    buffer_free(&prediction->text);
    free(prediction);
}

static void send_text(struct prediction *prediction) {
    Backend__Reply reply = BACKEND__REPLY__INIT;
    reply.message = (ProtobufCBinaryData){prediction->text.length, (uint8_t *)prediction->text.data};
    reply.tokens = prediction->completion_tokens;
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
    prediction->completion_tokens++;
    buffer_append(&prediction->text, output->text, output->text_length);
    if (output->last || (prediction->streamed && output->text_length > 0)) {
        send_text(prediction);
    }
    if (output->last) {
        grpc_call_finish(prediction->call, GRPC_OK, NULL);
        release(prediction);
    } else if (grpc_call_backlog(prediction->call) > MAX_BACKLOG_BYTES) {
        pausable_set_paused(prediction->job, true);
    }
}

static void on_error(void *context, const struct error *error) {
    struct prediction *prediction = context;
    bool is_clients = error->code == ERROR_INVALID_REQUEST || error->code == ERROR_CONTEXT_LENGTH_EXCEEDED;
    grpc_call_finish(prediction->call, is_clients ? GRPC_INVALID_ARGUMENT : GRPC_INTERNAL, error->message);
    release(prediction);
}

static void on_drained(void *context) {
    struct prediction *prediction = context;
    pausable_set_paused(prediction->job, false);
}

void prediction_start(struct service *service, struct grpc_call *call, const ProtobufCMessage *options,
                      bool streamed) {
    static const struct job_listener listener = {on_accepted, on_output, on_error};
    struct error error;
    json_t *job = translate_prediction(options, &error);
    if (!job) {
        grpc_call_finish(call, GRPC_INVALID_ARGUMENT, error.message);
        return;
    }
    struct buffer body = {0};
    json_text_append(&body, job);
    json_decref(job);
    struct prediction *prediction = memory_new(1, sizeof *prediction);
    *prediction = (struct prediction){call, streamed};
    prediction->job = pausable_start(service, &body, PRIORITY_INTERACTIVE, &listener, prediction);
    buffer_free(&body);
    grpc_call_listen(call, &(struct grpc_call_listener){release, on_drained}, prediction);
}
