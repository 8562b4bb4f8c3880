#include "transport/grpc/local_ai.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "protocol/json_text.h"
#include "records/record.h"
#include "schemas/backend.pb-c.h"
#include "service/lifecycle.h"
#include "service/prepare.h"
#include "transport/grpc/translate.h"

enum {
    MAX_BACKLOG_BYTES = 16 << 10 /* then the job leaves the engine until its client has caught up */
};

static void on_health(void *context, struct grpc_call *call, const ProtobufCMessage *request) {
    (void)context;
    (void)request;
    Backend__Reply reply = BACKEND__REPLY__INIT;
    reply.message = (ProtobufCBinaryData){2, (uint8_t *)"OK"};
    grpc_call_send(call, &reply.base);
    grpc_call_finish(call, GRPC_OK, NULL);
}

void local_ai_answer_load(struct grpc_call *call, const struct error *failure) {
    Backend__Result result = BACKEND__RESULT__INIT;
    result.success = !failure;
    result.message = (char *)(failure ? failure->message : "the model is loaded");
    grpc_call_send(call, &result.base);
    grpc_call_finish(call, GRPC_OK, NULL);
}

static void on_load(void *context, struct grpc_call *call, const ProtobufCMessage *request) {
    const struct local_ai *back_end = context;
    struct error error;
    json_t *options = translate_load(request, &error);
    if (options) {
        back_end->load(back_end->context, call, options);
    } else {
        local_ai_answer_load(call, &error);
    }
    json_decref(options);
}

/* One call of Predict or PredictStream, run as a job. */
struct prediction {
    struct event_base *loop;
    struct grpc_call *call;
    bool streamed;
    const ProtobufCMessage *options; /* until they are translated */
    atomic_bool is_abandoned;        /* during that */
    struct lifecycle job;
    struct delta unsent;
    bool in_parts; /* the job has tools, or the answer has had reasoning */
};

static void release(void *context) {
    struct prediction *prediction = context;
    lifecycle_free(&prediction->job);
    delta_free(&prediction->unsent);
    free(prediction);
}

static ProtobufCBinaryData bytes_of(const struct buffer *text) {
    return (ProtobufCBinaryData){text->length, (uint8_t *)text->data};
}

static void send_unsent(struct prediction *prediction) {
    struct delta *unsent = &prediction->unsent;
    Backend__ChatDelta parts = BACKEND__CHAT_DELTA__INIT;
    parts.content = bytes_of(&unsent->text);
    parts.reasoning_content = bytes_of(&unsent->reasoning);
    parts.n_tool_calls = unsent->calls.count;
    parts.tool_calls = memory_new(parts.n_tool_calls, sizeof *parts.tool_calls);
    Backend__ToolCallDelta *pieces = memory_new(parts.n_tool_calls, sizeof *pieces);
    for (size_t i = 0; i < parts.n_tool_calls; i++) {
        struct tool_call *call = &unsent->calls.items[i];
        parts.tool_calls[i] = &pieces[i];
        backend__tool_call_delta__init(&pieces[i]);
        pieces[i].index = call->index;
        pieces[i].id = (ProtobufCBinaryData){strlen(call->id), (uint8_t *)call->id};
        pieces[i].name = bytes_of(&call->name);
        pieces[i].arguments = bytes_of(&call->arguments);
    }

    const struct usage *usage = &lifecycle_outcome(&prediction->job)->usage;
    Backend__Reply reply = BACKEND__REPLY__INIT;
    reply.message = parts.content;
    reply.tokens = (int32_t)usage->completion_tokens;
    reply.prompt_tokens = (int32_t)usage->prompt_tokens;
    reply.n_chat_deltas = prediction->in_parts;
    reply.chat_deltas = (Backend__ChatDelta *[]){&parts};
    grpc_call_send(prediction->call, &reply.base);
    free(parts.tool_calls);
    free(pieces);
    delta_free(unsent);
}

static void on_output(void *context, const struct output *output) {
    struct prediction *prediction = context;
    prediction->in_parts |= output->reasoning_length > 0;
    delta_add(&prediction->unsent, output, service_preparer(prediction->job.service)->tokenizer);
    bool has_content = output->text_length > 0 || output->reasoning_length > 0 || output->calls.count > 0;
    if (output->last || (prediction->streamed && has_content)) {
        send_unsent(prediction);
    }
    if (output->last) {
        grpc_call_finish(prediction->call, GRPC_OK, NULL);
        release(prediction);
    } else if (grpc_call_backlog(prediction->call) > MAX_BACKLOG_BYTES) {
        lifecycle_pause(&prediction->job);
    }
}

static enum grpc_status status_of(enum error_code code) {
    if (code == ERROR_INVALID_REQUEST || code == ERROR_CONTEXT_LENGTH_EXCEEDED) {
        return GRPC_INVALID_ARGUMENT;
    }
    return code == ERROR_DEADLINE_EXCEEDED ? GRPC_DEADLINE_EXCEEDED : GRPC_INTERNAL;
}

static void on_error(void *context, const struct error *error) {
    struct prediction *prediction = context;
    grpc_call_finish(prediction->call, status_of(error->code), error->message);
    release(prediction);
}

static void on_drained(void *context) {
    struct prediction *prediction = context;
    lifecycle_resume(&prediction->job, clock_unix_ms());
}

/* Leaves the job with its body, or with an error. */
static void translate(void *context) {
    struct prediction *prediction = context;
    struct lifecycle *job = &prediction->job;
    json_t *tree =
        prediction->is_abandoned ? NULL : translate_prediction(prediction->options, &job->outcome.error);
    if (tree) {
        struct buffer text = {0};
        json_text_append(&text, tree);
        job->body = job_body_new(text.data, text.length);
        prediction->in_parts = json_array_size(json_object_get(tree, "tools")) > 0;
        json_decref(tree);
    }
}

static void start_job(struct prediction *prediction) {
    struct lifecycle *job = &prediction->job;
    if (!job->body) {
        on_error(prediction, &job->outcome.error);
        return;
    }
    int adapter = named_adapter_find(&service_preparer(job->service)->info, TRANSLATE_ADAPTER_NAME);
    lifecycle_set_deadline(job, prediction->loop,
                           (struct deadline){grpc_call_take_deadline(prediction->call), GRPC_PAST_DEADLINE});
    lifecycle_start(job, PRIORITY_INTERACTIVE, adapter);
    grpc_call_set_callbacks(prediction->call, &(struct grpc_call_callbacks){release, on_drained}, prediction);
}

static void finish_translation(void *context, bool abandoned) {
    struct prediction *prediction = context;
    protobuf_c_message_free_unpacked((ProtobufCMessage *)prediction->options, NULL);
    if (abandoned || prediction->is_abandoned) {
        release(prediction);
    } else {
        start_job(prediction);
    }
}

static void abandon_translation(void *context) {
    struct prediction *prediction = context;
    prediction->is_abandoned = true;
}

static void predict(const struct local_ai *back_end, struct grpc_call *call, const ProtobufCMessage *options,
                    bool streamed) {
    if (!back_end->service) {
        grpc_call_finish(call, GRPC_FAILED_PRECONDITION, "no model is loaded: call LoadModel first");
        return;
    }
    struct prediction *prediction = memory_new(1, sizeof *prediction);
    *prediction = (struct prediction){back_end->loop, call, streamed, options};
    prediction->job = (struct lifecycle){back_end->service, .callbacks = {NULL, on_output, on_error},
                                         .context = prediction};
    struct background *background = grpc_call_keep_large_request(call);
    if (background) {
        grpc_call_set_callbacks(call, &(struct grpc_call_callbacks){abandon_translation}, prediction);
        background_submit(background, translate, finish_translation, prediction);
    } else {
        translate(prediction);
        start_job(prediction);
    }
}

static void on_predict(void *context, struct grpc_call *call, const ProtobufCMessage *request) {
    predict(context, call, request, false);
}

static void on_predict_stream(void *context, struct grpc_call *call, const ProtobufCMessage *request) {
    predict(context, call, request, true);
}

static const struct grpc_method METHODS[] = {
    {"/backend.Backend/Health", &backend__health_message__descriptor, on_health, .needs_no_key = true},
    {"/backend.Backend/LoadModel", &backend__model_options__descriptor, on_load},
    {"/backend.Backend/Predict", &backend__predict_options__descriptor, on_predict},
    {"/backend.Backend/PredictStream", &backend__predict_options__descriptor, on_predict_stream},
};

struct grpc_server_settings local_ai_server_settings(struct local_ai *back_end) {
    return (struct grpc_server_settings){METHODS, COUNT_OF(METHODS), back_end};
}
