/* A request's body, on each route that respells it: its jobs and its answer are JSON, whatever it holds. */
#include "http/endpoints/endpoint.h"
#include "tests/fuzz/harness.h"

static const char *const PATHS[] = {"/v1/responses", "/v1/messages", "/v1/completions", "/generate"};

static void check_object(struct buffer *text) {
    struct json_slice object;
    struct error error;
    assert(json_slice_scan_object(&object, buffer_text(text), text->length, &error));
    buffer_free(text);
}

/* The seeds have tools of these names. */
static void check_answer(const struct endpoint *endpoint, struct parsed_request *parsed) {
    static const char arguments[] = "{\"input\":\"a\"}";
    struct delta delta = {.finish = FINISH_LENGTH};
    buffer_append_text(&delta.reasoning, "so");
    tool_calls_begin(&delta.calls, 0, "aaaaaaaaa", "n.f");
    tool_calls_extend(&delta.calls, 0, arguments, strlen(arguments));
    tool_calls_begin(&delta.calls, 1, "bbbbbbbbb", "f");
    struct responder responder;
    struct buffer answer = {0};
    responder_begin(&responder, endpoint, parsed, "id", 0, "model");
    reply_add(&responder.reply, 0, &delta);
    endpoint->write_whole(&answer, &responder);
    check_object(&answer);
    responder_free(&responder);
    delta_free(&delta);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (size_t i = 0; i < COUNT_OF(PATHS); i++) {
        const struct endpoint *endpoint = endpoint_find(PATHS[i]);
        struct parsed_request parsed;
        struct error error;
        if (parsed_request_read(&parsed, endpoint->read, (const char *)data, size, 0, &error)) {
            struct job_body *job = parsed_request_job(&parsed, "id", &(struct json_slice){0});
            struct buffer text = {0};
            buffer_append(&text, job->text, job->length);
            check_object(&text);
            job_body_free(job);
            check_answer(endpoint, &parsed);
        } else {
            harness_check_error(&error, ERROR_INVALID_REQUEST);
        }
        parsed_request_free(&parsed);
    }
    return 0;
}
