#include "http/call_request.h"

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
    struct call_request request;
    bool is_valid;
    struct error error;
};

static void write_jobs(struct call_request *request) {
    const struct inquiry *inquiry = &request->inquiry;
    struct excerpt_cursor prompt = {.container = &inquiry->prompts};
    request->jobs = memory_new(inquiry->job_count, sizeof *request->jobs);
    for (size_t i = 0; i < inquiry->job_count; i++) {
        struct written_job *job = &request->jobs[i];
        job->id =
            excerpt_next(&prompt) ? memory_format("%s-%zu", request->id, i) : memory_copy_text(request->id);
        inquiry_write_job(&job->body, inquiry, job->id, &prompt.value);
    }
}

static void parse(void *context) {
    struct task *task = context;
    struct call_request *request = &task->request;
    if (task->is_gone) {
        return;
    }
    size_t length = evbuffer_get_length(task->body);
    const char *body = length > 0 ? (const char *)evbuffer_pullup(task->body, -1) : "";
    task->is_valid = inquiry_read(&request->inquiry, request->dialect->read, body, length,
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
    const struct inquiry *inquiry = &task->request.inquiry;
    const char *model = NULL;
    if (task->is_valid) {
        model = calls->runner.ops->resolve_model(calls->runner.self, inquiry->envelope.model, &task->error);
    }
    if (!model) {
        refuse(task->exchange, &task->error);
    } else if (inquiry->job_count > calls->max_jobs) {
        exchange_refuse(task->exchange, STATUS_BAD_REQUEST, error_code_name(ERROR_INVALID_REQUEST),
                        "prompt lists %zu prompts, and this server takes %zu jobs at once (--http-max-jobs); "
                        "send fewer in each request",
                        inquiry->job_count, calls->max_jobs);
    } else if (calls->job_count + inquiry->job_count > calls->max_jobs) {
        exchange_refuse(
            task->exchange, STATUS_BUSY, "server_busy",
            "%zu jobs are running or queued, and %zu more would pass the limit of %zu (--http-max-jobs)",
            calls->job_count, inquiry->job_count, calls->max_jobs);
    } else {
        call_begin(calls, task->exchange, &task->request, model);
    }
}

static void finish(void *context, bool abandoned) {
    struct task *task = context;
    struct call_request *request = &task->request;
    if (!abandoned && !task->is_gone) {
        admit(task);
    }
    for (size_t i = 0; request->jobs && i < request->inquiry.job_count; i++) {
        free(request->jobs[i].id);
        buffer_free(&request->jobs[i].body);
    }
    free(request->jobs);
    free(request->id);
    inquiry_free(&request->inquiry);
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

void call_request_read(struct calls *calls, const struct dialect *dialect, struct exchange *exchange) {
    static const struct exchange_listener listener = {.on_gone = on_gone, .on_overdue = on_overdue};
    struct task *task = memory_new(1, sizeof *task);
    task->calls = calls;
    task->exchange = exchange;
    task->body = exchange_take_body(exchange);
    task->request = (struct call_request){
        .dialect = dialect,
        .id = random_id_new(dialect->id_prefix, HTTP_ID_BYTES),
        .arrived_ms = runner_now_ms(&calls->runner),
    };
    if (evbuffer_get_length(task->body) > MAX_INLINE_BYTES) {
        exchange_listen(exchange, &listener, task);
        background_submit(calls->parsing, parse, finish, task);
    } else {
        parse(task);
        finish(task, false);
    }
}
