/* An input is tried as each of LocalAI's requests, and as the frames that follow a client's greeting. */
#include <sys/socket.h>
#include <unistd.h>

#include "schemas/backend.pb-c.h"
#include "tests/fuzz/harness.h"
#include "transport/grpc/grpc_internal.h"
#include "transport/grpc/grpc_wire.h"
#include "transport/grpc/translate.h"

/* With an empty SETTINGS frame. */
static const char GREETING[] = NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0";

enum {
    TURNS = 4 /* of the loop: enough to read all, and to answer */
};

static void check_request(const ProtobufCMessage *request) {
    bool is_load = request->descriptor == &backend__model_options__descriptor;
    struct error error;
    json_t *translated = (is_load ? translate_load : translate_prediction)(request, &error);
    if (translated) {
        assert(json_dumpb(translated, NULL, 0, 0) > 0);
        assert(!is_load || json_is_string(json_object_get(translated, "model")));
    } else {
        harness_check_error(&error, is_load ? error.code : ERROR_INVALID_REQUEST);
    }
    json_decref(translated);
}

static void answer(void *context, struct grpc_call *call, const ProtobufCMessage *request) {
    (void)context;
    check_request(request);
    grpc_call_send(call, request);
    grpc_call_finish(call, GRPC_OK, NULL);
}

static void count_down(void *open_calls) {
    --*(int *)open_calls;
}

static void keep_open(void *open_calls, struct grpc_call *call, const ProtobufCMessage *request) {
    ++*(int *)open_calls;
    grpc_call_set_callbacks(call, &(struct grpc_call_callbacks){count_down}, open_calls);
    grpc_call_send(call, request);
}

static const struct grpc_method METHODS[] = {
    {"/load", &backend__model_options__descriptor, answer},
    {"/predict", &backend__predict_options__descriptor, answer, true},
    {"/stream", &backend__predict_options__descriptor, keep_open, true},
};

static void check_connection(struct event_base *loop, const uint8_t *data, size_t size) {
    int open_calls = 0;
    struct grpc_server server = {{METHODS, COUNT_OF(METHODS), &open_calls, {(char *[]){"key"}, 1}}, loop};
    int ends[2];
    int failed = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends);
    assert(!failed);
    send(ends[0], GREETING, sizeof GREETING - 1, 0);
    send(ends[0], data, size, 0);
    grpc_connection_open(&server, ends[1]);
    for (int turn = 0; turn < TURNS; turn++) {
        event_base_loop(loop, EVLOOP_NONBLOCK);
    }
    if (server.connection_count > 0) {
        grpc_connection_close(LIST_FIRST(&server.connections));
    }
    event_base_loop(loop, EVLOOP_NONBLOCK);
    close(ends[0]);
    assert(open_calls == 0 && server.call_count == 0 && server.request_bytes == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct event_base *loop;
    if (!loop) {
        loop = event_base_new();
    }
    const ProtobufCMessageDescriptor *types[] = {&backend__model_options__descriptor,
                                                 &backend__predict_options__descriptor};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        ProtobufCMessage *request = grpc_unpack(types[i], (const char *)data, size);
        if (request) {
            check_request(request);
            protobuf_c_message_free_unpacked(request, NULL);
        }
    }
    check_connection(loop, data, size);
    return 0;
}
