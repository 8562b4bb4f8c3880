#include "transport/grpc/local_ai.h"

#include "base/memory.h"
#include "schemas/backend.pb-c.h"
#include "transport/grpc/prediction.h"
#include "transport/grpc/translate.h"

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

static void predict(const struct local_ai *back_end, struct grpc_call *call, const ProtobufCMessage *request,
                    bool streamed) {
    if (back_end->service) {
        prediction_start(back_end->service, call, request, streamed);
    } else {
        grpc_call_finish(call, GRPC_FAILED_PRECONDITION, "no model is loaded: call LoadModel first");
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
