#include "http/api_call.h"

#include <event2/buffer.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"

enum {
    MAX_INLINE_BYTES = 32 << 10, /* of a body that is parsed on the loop */
    PAUSE_BYTES = 256 << 10,
    MAX_BACKLOG_BYTES = 4 << 20, /* for jobs that cannot be paused */
    MAX_GATHERED_BYTES = 64 << 20,
    PAUSE_GRACE_MS = 50,
    CUT_OFF_GRACE_MS = 1000,
};

static const char SERVER_STOPPING[] = "the server is stopping; send the request again";

/* A call until its jobs start. */
struct pending_call {
    struct calls *calls;
    const struct endpoint *endpoint;
    struct exchange *exchange;
    atomic_bool is_gone;
    struct evbuffer *body;
    char *id;
    int64_t arrived_ms; /* by the executor's clock */

    bool is_valid;
    struct error error;
    struct parsed_request parsed;
    struct written_job {
        char *id;
        struct job_body *body;
    } * jobs; /* [parsed.job_count] */
};

struct slot {
    struct call *call;
    void *job; /* NULL once it has ended */
};

struct call {
    struct calls *calls;
    const struct endpoint *endpoint;
    struct exchange *exchange;
    struct responder responder;
    size_t gathered_bytes;
    size_t choices_per_job;
    bool stream;
    bool paused;
    struct watch *grace; /* set while the client has time to catch up */
    size_t running_count;
    size_t slot_count;
    struct slot slots[];
};

static void release_job(struct slot *slot) {
    if (slot->job) {
        slot->call->calls->executor.ops->release(slot->job);
        slot->job = NULL;
        slot->call->calls->job_count--;
        slot->call->running_count--;
    }
}

static void free_call(void *context) {
    struct call *call = context;
    for (size_t i = 0; i < call->slot_count; i++) {
        release_job(&call->slots[i]);
    }
    call->calls->paused_count -= call->paused;
    watch_free(call->grace);
    responder_free(&call->responder);
    free(call);
}

static void refuse(struct call *call, int status, const char *code, const char *message) {
    if (exchange_is_streaming(call->exchange)) {
        struct buffer events = {0};
        call->endpoint->write_error(&events, &call->responder, status, code, message);
        exchange_stream(call->exchange, &events);
        exchange_end_stream(call->exchange);
    } else {
        exchange_refuse(call->exchange, status, code, "%s", message);
    }
    free_call(call);
}

static void fail(struct call *call, enum error_code code, const char *message) {
    refuse(call, reply_status(code), error_code_name(code), message);
}

static void finish(struct call *call) {
    struct buffer out = {0};
    if (call->stream) {
        call->endpoint->write_end(&out, &call->responder);
        exchange_stream(call->exchange, &out);
        exchange_end_stream(call->exchange);
    } else {
        call->endpoint->write_whole(&out, &call->responder);
        exchange_reply_json(call->exchange, STATUS_OK, &out);
    }
    free_call(call);
}

static void set_paused(struct call *call, bool paused) {
    const struct executor_ops *ops = call->calls->executor.ops;
    if (call->paused == paused) {
        return;
    }
    call->calls->paused_count += paused - call->paused;
    call->paused = paused;
    for (size_t i = 0; i < call->slot_count; i++) {
        if (call->slots[i].job) {
            ops->set_paused(call->slots[i].job, paused);
        }
    }
}

static void take_delta(struct call *call, size_t choice, const struct delta *delta) {
    if (!call->stream || call->endpoint->end_repeats_answer) {
        call->gathered_bytes += delta->tokens.count * sizeof(int32_t) + delta->text.length +
                                delta->reasoning.length + delta->calls.text_bytes + delta->logprobs.length +
                                delta_prompt_bytes(delta);
    }
    if (call->stream) {
        struct buffer events = {0};
        call->endpoint->write_delta(&events, &call->responder, choice, delta);
        exchange_stream(call->exchange, &events);
    } else {
        reply_add(&call->responder.reply, choice, delta);
    }
}

static bool can_pause(const struct call *call) {
    return call->calls->executor.ops->set_paused;
}

static bool is_behind(const struct call *call) {
    return exchange_backlog(call->exchange) > (can_pause(call) ? PAUSE_BYTES : MAX_BACKLOG_BYTES);
}

static void end_grace(struct call *call) {
    watch_free(call->grace);
    call->grace = NULL;
}

static void check_backlog(void *context) {
    struct call *call = context;
    end_grace(call);
    if (!is_behind(call)) {
        return;
    }
    if (can_pause(call)) {
        set_paused(call, true);
    } else {
        refuse(call, STATUS_TIMEOUT, "slow_reader", "the client is more than 4 MiB behind its stream");
    }
}

/* Events come in bursts, during which nothing is written, so a backlog alone says nothing of the client. */
static void keep_within_limits(struct call *call) {
    if (call->gathered_bytes > MAX_GATHERED_BYTES) {
        fail(call, ERROR_INVALID_REQUEST, "the answer is larger than 64 MiB; ask for less, or for a stream");
    } else if (!exchange_hold_answer(call->exchange, call->gathered_bytes)) {
        refuse(call, STATUS_BUSY, "server_busy", EXCHANGE_NO_ROOM);
    } else if (!call->grace && is_behind(call)) {
        call->grace = watch_timer(call->calls->loop, check_backlog, call);
        watch_schedule(call->grace, can_pause(call) ? PAUSE_GRACE_MS : CUT_OFF_GRACE_MS);
    }
}

static void on_event(void *context, const struct job_event *event) {
    struct slot *slot = context;
    struct call *call = slot->call;
    size_t index = slot - call->slots;
    if (event->outcome) { /* first, so that the job's last chunk can say so */
        call->responder.outcome.is_inexact |= event->outcome->is_inexact;
    }
    if (event->delta) {
        call->responder.known_usage = *event->usage;
        take_delta(call, index * call->choices_per_job + event->choice, event->delta);
    }
    if (event->outcome && event->outcome->error.code != ERROR_NONE) {
        struct error error = event->outcome->error;
        if (call->slot_count > 1 && error.code != ERROR_DEADLINE_EXCEEDED) { /* that is the whole call's */
            error_prefix(&error, "prompt[%zu]", index);
        }
        fail(call, error.code, error.message);
        return;
    }
    if (event->outcome) {
        responder_add_outcome(&call->responder, event->outcome);
        release_job(slot);
    }
    if (call->running_count == 0) {
        finish(call);
    } else {
        keep_within_limits(call);
    }
}

static void on_drained(void *call) {
    end_grace(call);
    set_paused(call, false);
}

static void on_overdue(void *call) {
    refuse(call, STATUS_UNAVAILABLE, "server_stopping", SERVER_STOPPING);
}

static void start_jobs(struct call *call, const struct pending_call *request) {
    const struct executor *executor = &call->calls->executor;
    int64_t deadline_ms = request->parsed.envelope.deadline_ms;
    if (deadline_ms > 0) {
        deadline_ms = clock_monotonic_ms() + MAX(deadline_ms - executor_now_ms(executor), 0);
    }
    for (size_t i = 0; i < call->slot_count; i++) {
        const struct job_spec job = {
            .id = request->jobs[i].id,
            .model = call->responder.head.model,
            .body = request->jobs[i].body,
            .priority = request->parsed.envelope.priority,
            .deadline_ms = deadline_ms,
            .request_id = exchange_id(call->exchange),
            .traceparent = exchange_header(call->exchange, "traceparent"),
            .on_event = on_event,
            .context = &call->slots[i],
        };
        call->slots[i] = (struct slot){call, executor->ops->start(executor->self, &job)};
    }
    call->running_count = call->slot_count;
    call->calls->job_count += call->slot_count;
}

static void run_call(struct pending_call *request, const char *model) {
    struct calls *calls = request->calls;
    static const struct exchange_callbacks callbacks = {free_call, on_drained, on_overdue};
    struct parsed_request *parsed = &request->parsed;
    struct call *call = memory_new(1, sizeof *call + parsed->job_count * sizeof(struct slot));
    *call = (struct call){calls, request->endpoint, request->exchange};
    call->choices_per_job = parsed->choice_count;
    call->stream = parsed->stream;
    call->slot_count = parsed->job_count;
    responder_begin(&call->responder, call->endpoint, parsed, request->id, clock_unix_ms() / 1000, model);
    exchange_set_callbacks(call->exchange, &callbacks, call);
    start_jobs(call, request);
}

static void write_jobs(struct pending_call *request) {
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
    struct pending_call *request = context;
    if (request->is_gone) {
        return;
    }
    size_t length = evbuffer_get_length(request->body);
    const char *body = length > 0 ? (const char *)evbuffer_pullup(request->body, -1) : "";
    request->is_valid = parsed_request_read(&request->parsed, request->endpoint->read, body, length,
                                            request->arrived_ms, &request->error);
    if (request->is_valid) {
        write_jobs(request);
    }
}

static void refuse_request(struct exchange *exchange, const struct error *error) {
    if (strcmp(error->message, PROMPT_IS_REQUIRED) != 0) {
        exchange_fail(exchange, error);
        return;
    }
    struct buffer body = {0};
    buffer_format(&body, "{\"error\":\"%s\"}", PROMPT_IS_REQUIRED);
    exchange_reply_json(exchange, STATUS_BAD_REQUEST, &body);
}

static void admit(struct pending_call *request) {
    struct calls *calls = request->calls;
    const struct parsed_request *parsed = &request->parsed;
    const char *model = NULL;
    if (request->is_valid) {
        model =
            calls->executor.ops->resolve_model(calls->executor.self, parsed->envelope.model, &request->error);
    }
    if (!model) {
        refuse_request(request->exchange, &request->error);
    } else if (parsed->job_count > calls->max_jobs) {
        exchange_refuse(request->exchange, STATUS_BAD_REQUEST, error_code_name(ERROR_INVALID_REQUEST),
                        "prompt lists %zu prompts, and this server takes %zu jobs at once (--http-max-jobs); "
                        "send fewer in each request",
                        parsed->job_count, calls->max_jobs);
    } else if (calls->job_count + parsed->job_count > calls->max_jobs) {
        exchange_refuse(
            request->exchange, STATUS_BUSY, "server_busy",
            "%zu jobs are running or queued, and %zu more would pass the limit of %zu (--http-max-jobs)",
            calls->job_count, parsed->job_count, calls->max_jobs);
    } else {
        run_call(request, model);
    }
}

static void finish_parsing(void *context, bool abandoned) {
    struct pending_call *request = context;
    if (!abandoned && !request->is_gone) {
        admit(request);
    }
    for (size_t i = 0; request->jobs && i < request->parsed.job_count; i++) {
        free(request->jobs[i].id);
        job_body_free(request->jobs[i].body);
    }
    free(request->jobs);
    free(request->id);
    parsed_request_free(&request->parsed);
    evbuffer_free(request->body);
    free(request);
}

static void on_parsing_gone(void *context) {
    struct pending_call *request = context;
    request->is_gone = true;
}

static void on_parsing_overdue(void *context) {
    struct pending_call *request = context;
    request->is_gone = true;
    exchange_refuse(request->exchange, STATUS_UNAVAILABLE, "server_stopping", "%s", SERVER_STOPPING);
}

void api_call_begin(struct calls *calls, const struct endpoint *endpoint, struct exchange *exchange) {
    static const struct exchange_callbacks callbacks = {.on_gone = on_parsing_gone,
                                                        .on_overdue = on_parsing_overdue};
    struct pending_call *request = memory_new(1, sizeof *request);
    *request = (struct pending_call){
        .calls = calls,
        .endpoint = endpoint,
        .exchange = exchange,
        .body = exchange_take_body(exchange),
        .id = random_id_new(endpoint->id_prefix, HTTP_ID_BYTES),
        .arrived_ms = executor_now_ms(&calls->executor),
    };
    if (evbuffer_get_length(request->body) > MAX_INLINE_BYTES) {
        exchange_set_callbacks(exchange, &callbacks, request);
        background_submit(calls->parsing, parse, finish_parsing, request);
    } else {
        parse(request);
        finish_parsing(request, false);
    }
}
