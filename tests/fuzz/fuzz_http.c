/* A request's body, on each route that respells it: its jobs and its answer are JSON, whatever it holds. */
#include "http/dialect.h"
#include "tests/fuzz/harness.h"

static const char *const PATHS[] = {"/v1/responses", "/v1/messages", "/v1/completions", "/generate"};

static void check_object(struct buffer *text) {
    struct excerpt object;
    struct error error;
    assert(excerpt_scan_object(&object, buffer_text(text), text->length, &error));
    buffer_free(text);
}

/* The seeds have tools of these names. */
static void check_answer(const struct dialect *dialect, struct inquiry *inquiry) {
    static const char arguments[] = "{\"input\":\"a\"}";
    struct delta delta = {.finish = FINISH_LENGTH};
    buffer_append_text(&delta.reasoning, "so");
    tool_calls_begin(&delta.calls, 0, "aaaaaaaaa", "n.f");
    tool_calls_extend(&delta.calls, 0, arguments, strlen(arguments));
    tool_calls_begin(&delta.calls, 1, "bbbbbbbbb", "f");
    struct rendering rendering;
    struct buffer answer = {0};
    rendering_begin(&rendering, dialect, inquiry, "id", 0, "model");
    reply_add(&rendering.reply, 0, &delta);
    dialect->write_whole(&answer, &rendering);
    check_object(&answer);
    rendering_free(&rendering);
    delta_free(&delta);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (size_t i = 0; i < COUNT_OF(PATHS); i++) {
        const struct dialect *dialect = dialect_find(PATHS[i]);
        struct inquiry inquiry;
        struct error error;
        if (inquiry_read(&inquiry, dialect->read, (const char *)data, size, 0, &error)) {
            struct buffer job = {0};
            inquiry_write_job(&job, &inquiry, "id", &(struct excerpt){0});
            check_object(&job);
            check_answer(dialect, &inquiry);
        } else {
            harness_check_error(&error, ERROR_INVALID_REQUEST);
        }
        inquiry_free(&inquiry);
    }
    return 0;
}
