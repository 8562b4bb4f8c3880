#include "http/api_call_request.h"

#include <event2/buffer.h>
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/random_id.h"

enum {
    MAX_INLINE_BYTES = 32 << 10 /* parsed within about a millisecond */
};

struct task {
    struct calls *calls;
    struct exchange *exchange;
    atomic_bool is_gone;
    struct evbuffer *body;
    struct api_call_request request;
    bool is_valid;
    struct error error;
};

static void write_jobs(struct api_call_request *request) {
    const struct parsed_request *parsed = &request->parsed;
    struct json_slice_cursor prompt = {.container = &parsed->prompts};
    request->jobs = memory_new(parsed->job_count, sizeof *request->jobs);
    for (size_t i = 0; i < parsed->job_count; i++) {
        struct written_job *job = &request->jobs[i];
        job->id = json_slice_next(&prompt) ? memory_format("%s-%zu", request->id, i)
                                           : memory_copy_text(request->id);
        job->body = parsed_request_job(parsed, job->id, &prompt.value);
    }
}

static void parse(void *context) {
    struct task *task = context;
    struct api_call_request *request = &task->request;
    if (task->is_gone) {
        return;
    }
    size_t length = evbuffer_get_length(task->body);
    const char *body = length > 0 ? (const char *)evbuffer_pullup(task->body, -1) : "";
    task->is_valid = parsed_request_read(&request->parsed, request->endpoint->read, body, length,
                                         request->arrived_ms, &task->error);
    if (task->is_valid) {
        write_jobs(request);
    }
}

static void refuse(struct exchange *exchange, const struct error *error) {
    if (strcmp(error->message, PROMPT_IS_REQUIRED) != 0) {
        exchange_fail(exchange, error);
        return;
    }
    struct buffer body = {0};
    buffer_format(&body, "{\"error\":\"%s\"}", PROMPT_IS_REQUIRED);
    exchange_reply_json(exchange, STATUS_BAD_REQUEST, &body);
}

static void admit(struct task *task) {
    struct calls *calls = task->calls;
    const struct parsed_request *parsed = &task->request.parsed;
    const char *model = NULL;
    if (task->is_valid) {
        model =
            calls->executor.ops->resolve_model(calls->executor.self, parsed->envelope.model, &task->error);
    }
    if (!model) {
        refuse(task->exchange, &task->error);
    } else if (parsed->job_count > calls->max_jobs) {
        exchange_refuse(task->exchange, STATUS_BAD_REQUEST, error_code_name(ERROR_INVALID_REQUEST),
                        "prompt lists %zu prompts, and this server takes %zu jobs at once (--http-max-jobs); "
                        "send fewer in each request",
                        parsed->job_count, calls->max_jobs);
    } else if (calls->job_count + parsed->job_count > calls->max_jobs) {
        exchange_refuse(
            task->exchange, STATUS_BUSY, "server_busy",
            "%zu jobs are running or queued, and %zu more would pass the limit of %zu (--http-max-jobs)",
            calls->job_count, parsed->job_count, calls->max_jobs);
    } else {
        api_call_begin(calls, task->exchange, &task->request, model);
    }
}

static void finish(void *context, bool abandoned) {
    struct task *task = context;
    struct api_call_request *request = &task->request;
    if (!abandoned && !task->is_gone) {
        admit(task);
    }
    for (size_t i = 0; request->jobs && i < request->parsed.job_count; i++) {
        free(request->jobs[i].id);
        job_body_free(request->jobs[i].body);
    }
    free(request->jobs);
    free(request->id);
    parsed_request_free(&request->parsed);
    evbuffer_free(task->body);
    free(task);
}

static void on_gone(void *context) {
    struct task *task = context;
    task->is_gone = true;
}

static void on_overdue(void *context) {
    struct task *task = context;
    task->is_gone = true;
    exchange_refuse(task->exchange, STATUS_UNAVAILABLE, "server_stopping", "%s", CALL_SERVER_STOPPING);
}

void api_call_request_read(struct calls *calls, const struct endpoint *endpoint, struct exchange *exchange) {
    static const struct exchange_callbacks callbacks = {.on_gone = on_gone, .on_overdue = on_overdue};
    struct task *task = memory_new(1, sizeof *task);
    task->calls = calls;
    task->exchange = exchange;
    task->body = exchange_take_body(exchange);
    task->request = (struct api_call_request){
        .endpoint = endpoint,
        .id = random_id_new(endpoint->id_prefix, HTTP_ID_BYTES),
        .arrived_ms = executor_now_ms(&calls->executor),
    };
    if (evbuffer_get_length(task->body) > MAX_INLINE_BYTES) {
        exchange_set_callbacks(exchange, &callbacks, task);
        background_submit(calls->parsing, parse, finish, task);
    } else {
        parse(task);
        finish(task, false);
    }
}
