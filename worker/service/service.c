#include "service/service.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "service/job_profile.h"
#include "service/prepare_queue.h"
#include "service/prompt_report.h"
#include "service/watchdog.h"

enum {
    REPORTS_PER_TURN = 64 /* then the loop's other work gets a turn */
};

struct service {
    struct event_base *loop;
    struct service_settings settings;
    struct preparer preparer;
    char *profile;
    struct prepare_queue *prepare_queue;
    struct engine *engine;
    struct mailbox *reports;
    struct watch *report_watch;
    struct watch *watchdog_watch;
    struct watchdog watchdog;
    bool failed;

    struct map subscribers; /* by handle, for each job that has not ended */
    uint64_t last_handle;
    int unreceived_jobs[PRIORITY_COUNT]; /* that the engine's figures do not include yet */
    struct engine_stats stats;
    struct job_totals totals;
    struct kv_connector connector;
    int64_t false_hits; /* tokens that the engine found cached only because they were fetched */
};

/* A job that is reporting its prompt, a piece in each turn of the loop, and is not in the engine yet. */
struct reporter {
    struct service *service;
    uint64_t handle;
    struct job *job;
    struct watch *timer;
};

struct subscriber {
    struct job_callbacks callbacks;
    void *context;
    struct preparation *preparation; /* NULL once that has finished */
    enum priority priority;
    struct reporter *reporter; /* or NULL */
    struct job *held_back;     /* or NULL */
    int fetched_tokens;
    bool has_output;
    struct job_meter meter;
    struct task_state task;
};

static struct subscriber *find_subscriber(const struct service *service, uint64_t handle) {
    return map_get(&service->subscribers, &handle, sizeof handle);
}

/* Returns a copy, since a callback must find its handle ended. */
static struct subscriber end_handle(struct service *service, uint64_t handle) {
    struct subscriber *subscriber = map_remove(&service->subscribers, &handle, sizeof handle);
    struct subscriber copy = *subscriber;
    free(subscriber->task.values);
    free(subscriber);
    return copy;
}

static void fail_job(struct service *service, uint64_t handle, const struct error *error) {
    struct subscriber ended = end_handle(service, handle);
    job_meter_fail(&ended.meter);
    ended.callbacks.on_error(ended.context, error);
}

static void fail_service(struct service *service, const struct error *error) {
    if (!service->failed) {
        service->failed = true;
        service->settings.on_failure(service->settings.context, error);
    }
}

static void hand_to_engine(struct service *service, uint64_t handle, struct job *job) {
    service->unreceived_jobs[job->priority]++;
    engine_submit(service->engine, handle, job);
}

static void end_preparation(struct service *service, struct subscriber *subscriber) {
    subscriber->preparation = NULL;
    service->unreceived_jobs[subscriber->priority]--;
}

static void on_refused(void *context, uint64_t handle, const struct error *error) {
    struct service *service = context;
    end_preparation(service, find_subscriber(service, handle));
    fail_job(service, handle, error);
}

/* A connector's blocks are of no use to a job that needs the logits of its whole prompt. */
static void start_job(struct service *service, uint64_t handle, struct job *job) {
    const struct kv_connector *connector = &service->connector;
    if (connector->hold_back && !job_wants_prompt_logprobs(job) &&
        connector->hold_back(connector->context, handle, job)) {
        find_subscriber(service, handle)->held_back = job;
    } else {
        hand_to_engine(service, handle, job);
    }
}

static void give_output(struct service *service, uint64_t handle, const struct output *output) {
    struct subscriber *subscriber = find_subscriber(service, handle);
    job_meter_add(&subscriber->meter, output);
    struct subscriber receiver = output->last ? end_handle(service, handle) : *subscriber;
    receiver.callbacks.on_output(receiver.context, output);
}

static void free_reporter(struct reporter *reporter) {
    if (reporter) {
        watch_free(reporter->timer);
        job_free(reporter->job);
        free(reporter);
    }
}

/* The output borrows from the job, so a withdrawal by the callback must not free that. */
static void report_piece(void *context) {
    struct reporter *reporter = context;
    struct service *service = reporter->service;
    find_subscriber(service, reporter->handle)->reporter = NULL;
    struct output output;
    if (!prompt_report_next(reporter->job, &output)) {
        start_job(service, reporter->handle, reporter->job);
        reporter->job = NULL;
        free_reporter(reporter);
        return;
    }
    give_output(service, reporter->handle, &output);
    struct subscriber *subscriber = find_subscriber(service, reporter->handle);
    if (subscriber) {
        subscriber->reporter = reporter;
        watch_schedule(reporter->timer, 0);
    } else {
        free_reporter(reporter);
    }
}

static struct reporter *start_reporter(struct service *service, uint64_t handle, struct job *job) {
    struct reporter *reporter = memory_new(1, sizeof *reporter);
    *reporter = (struct reporter){service, handle, job, watch_timer(service->loop, report_piece, reporter)};
    watch_schedule(reporter->timer, 0);
    return reporter;
}

static void on_prepared(void *context, uint64_t handle, struct request *request, struct task_state task) {
    struct service *service = context;
    struct subscriber *subscriber = find_subscriber(service, handle);
    struct job *job = request->job;
    request->job = NULL;
    subscriber->task = task;
    /* A copy, since the engine has the job before on_accepted is called. */
    struct digest *block_hashes = memory_copy(job->hashes.items, job->hashes.count * sizeof *block_hashes);
    const struct job_info info = {
        .prompt_tokens = job_input_tokens(job),
        .prompt = job_input_digest(job),
        .choice_count = TASK_INFO[request->task].result ? 1 : job->choice_count,
        .seed = (int64_t)job->sampling.seed,
        .stream = request->stream,
        .tells_prompt_usage = request->tells_prompt_usage,
        .warnings = request->warnings.lines,
        .warning_count = request->warnings.count,
        .block_hashes = block_hashes,
        .block_count = job->hashes.count,
    };
    end_preparation(service, subscriber);
    job_meter_accept(&subscriber->meter, job);
    if (prompt_report_is_wanted(job)) {
        subscriber->reporter = start_reporter(service, handle, job);
    } else {
        start_job(service, handle, job);
    }
    subscriber->callbacks.on_accepted(subscriber->context, &info);
    free(block_hashes);
}

/* The last of a job's partial results brings the task's result in its place. */
static void deliver_partial_result(struct service *service, struct subscriber *subscriber,
                                   const struct engine_output *event) {
    const struct partial_result *partial = &event->output.partial;
    struct error error;
    if (!task_accept(&subscriber->task, partial, &error)) {
        engine_withdraw(service->engine, event->handle);
        fail_job(service, event->handle, &error);
    } else if (event->output.last) {
        struct buffer result = {0};
        TASKS[subscriber->task.task].result(&result, &subscriber->task);
        struct output output = event->output;
        output.choice = 0;
        output.result_format = TASK_INFO[subscriber->task.task].result;
        output.result = result.data;
        give_output(service, event->handle, &output);
        buffer_free(&result);
    } else {
        job_meter_add_text(&subscriber->meter, partial->token_count);
        if (subscriber->callbacks.on_partial_result) {
            subscriber->callbacks.on_partial_result(subscriber->context, partial);
        }
    }
}

static void deliver(struct service *service, const struct engine_output *event) {
    struct subscriber *subscriber = find_subscriber(service, event->handle);
    if (!subscriber) {
        return;
    }
    if (event->error) {
        fail_job(service, event->handle, event->error);
        return;
    }
    if (event->output.partial.values) {
        deliver_partial_result(service, subscriber, event);
        return;
    }
    struct output output = event->output;
    int false_hits = MIN(output.cached_tokens, subscriber->fetched_tokens);
    output.cached_tokens -= false_hits;
    service->false_hits += subscriber->has_output ? 0 : false_hits;
    subscriber->has_output = true;
    give_output(service, event->handle, &output);
}

static void take_stats(struct service *service, const struct engine_stats *stats) {
    for (int i = 0; i < PRIORITY_COUNT; i++) {
        service->unreceived_jobs[i] -= (int)(stats->received_jobs[i] - service->stats.received_jobs[i]);
    }
    service->stats = *stats;
}

static void on_reports(void *context) {
    struct service *service = context;
    const struct service_settings *settings = &service->settings;
    for (int turn = 0; turn < REPORTS_PER_TURN; turn++) {
        struct engine_report *report = (struct engine_report *)mailbox_take(service->reports);
        if (!report) {
            return;
        }
        take_stats(service, &report->stats);
        for (size_t i = 0; i < report->output_count; i++) {
            deliver(service, &report->outputs[i]);
        }
        for (size_t i = 0; i < report->reply_count; i++) {
            service->connector.on_prefix_reply(service->connector.context, &report->replies[i]);
        }
        if (report->event_count > 0 && settings->on_cache_events) {
            settings->on_cache_events(settings->context, report->events, report->event_count);
        }
        if (report->failure.code != ERROR_NONE) {
            fail_service(service, &report->failure);
        }
        engine_report_free(report);
    }
}

static void on_watchdog_tick(void *context) {
    struct service *service = context;
    if (watchdog_tick(&service->watchdog, engine_step_age_ms(service->engine))) {
        struct error error;
        error_set(&error, ERROR_INTERNAL, "the engine has been in one step for more than %d s (--watchdog-s)",
                  service->settings.watchdog_s);
        fail_service(service, &error);
    }
}

struct service *service_new(struct event_base *loop, const struct service_settings *settings,
                            struct error *error) {
    struct defaults defaults;
    if (!defaults_load(&defaults, settings, error)) {
        defaults_free(&defaults);
        return NULL;
    }
    struct mailbox *reports = mailbox_new();
    struct engine *engine =
        engine_start(settings->runner, settings->tokenizer, &settings->engine, reports, error);
    if (!engine) {
        mailbox_free(reports);
        defaults_free(&defaults);
        return NULL;
    }
    struct service *service = memory_new(1, sizeof *service);
    service->loop = loop;
    service->settings = *settings;
    service->preparer = (struct preparer){
        .info = *runner_model_info(settings->runner),
        .tokenizer = settings->tokenizer,
        .chat = settings->chat,
        .defaults = defaults,
        .tool_use = tool_use_of(settings->chat, settings->forms),
        .force_think = settings->force_think,
    };
    service->profile = job_profile_write(&service->preparer);
    service->prepare_queue = prepare_queue_new(loop, &(struct prepare_queue_settings){
                                                         .preparer = &service->preparer,
                                                         .profile = service->profile,
                                                         .engine = engine,
                                                         .context = service,
                                                         .on_prepared = on_prepared,
                                                         .on_refused = on_refused,
                                                     });
    service->reports = reports;
    service->report_watch = watch_readable(loop, mailbox_descriptor(service->reports), on_reports, service);
    service->engine = engine;
    if (settings->watchdog_s > 0) {
        service->watchdog.limit_ms = (int64_t)settings->watchdog_s * 1000;
        service->watchdog_watch = watch_interval(loop, WATCHDOG_TICK_MS, on_watchdog_tick, service);
    }
    return service;
}

static void free_subscriber(void *subscriber) {
    free_reporter(((struct subscriber *)subscriber)->reporter);
    job_free(((struct subscriber *)subscriber)->held_back);
    free(((struct subscriber *)subscriber)->task.values);
    free(subscriber);
}

void service_free(struct service *service) {
    if (!service) {
        return;
    }
    watch_free(service->watchdog_watch);
    watch_free(service->report_watch);
    prepare_queue_stop(service->prepare_queue);
    engine_stop(service->engine);
    struct message *message;
    while ((message = mailbox_take(service->reports))) {
        engine_report_free((struct engine_report *)message);
    }
    mailbox_free(service->reports);
    map_free(&service->subscribers, free_subscriber);
    prepare_queue_free(service->prepare_queue);
    defaults_free(&service->preparer.defaults);
    free(service->profile);
    free(service);
}

static void subscribe(struct service *service, uint64_t handle, const struct subscriber *subscriber) {
    map_put(&service->subscribers, &handle, sizeof handle, memory_copy(subscriber, sizeof *subscriber));
}

uint64_t service_submit(struct service *service, const struct submission *submission,
                        const struct job_callbacks *callbacks, void *context) {
    uint64_t handle = service_new_handle(service);
    const struct subscriber subscriber = {
        .callbacks = *callbacks,
        .context = context,
        .preparation = prepare_queue_add(service->prepare_queue, handle, submission),
        .priority = submission->priority,
        .meter = {&service->totals, clock_unix_ms() - MAX(submission->waited_ms, 0)},
    };
    subscribe(service, handle, &subscriber);
    service->unreceived_jobs[submission->priority]++;
    return handle;
}

void service_withdraw(struct service *service, uint64_t handle) {
    if (!find_subscriber(service, handle)) {
        return;
    }
    struct subscriber ended = end_handle(service, handle);
    if (ended.preparation) {
        preparation_withdraw(ended.preparation);
        end_preparation(service, &ended);
        return;
    }
    free_reporter(ended.reporter);
    if (ended.held_back) {
        service->connector.on_withdrawn(service->connector.context, handle);
        job_free(ended.held_back);
    }
    engine_withdraw(service->engine, handle);
}

struct engine_stats service_stats(const struct service *service) {
    struct engine_stats stats = service->stats;
    for (int i = 0; i < PRIORITY_COUNT; i++) {
        stats.unstarted_jobs[i] += service->unreceived_jobs[i];
    }
    stats.cached_tokens -= service->false_hits;
    return stats;
}

const struct job_totals *service_totals(const struct service *service) {
    return &service->totals;
}

const char *service_profile(const struct service *service) {
    return service->profile;
}

const struct preparer *service_preparer(const struct service *service) {
    return &service->preparer;
}

void service_set_connector(struct service *service, const struct kv_connector *connector) {
    service->connector = *connector;
}

struct engine *service_engine(const struct service *service) {
    return service->engine;
}

uint64_t service_new_handle(struct service *service) {
    return ++service->last_handle;
}

void service_release(struct service *service, uint64_t handle, int fetched_tokens) {
    struct subscriber *subscriber = find_subscriber(service, handle);
    hand_to_engine(service, handle, subscriber->held_back);
    subscriber->held_back = NULL;
    subscriber->fetched_tokens = fetched_tokens;
}

uint64_t service_submit_job(struct service *service, struct job *job, const struct job_callbacks *callbacks,
                            void *context) {
    uint64_t handle = service_new_handle(service);
    subscribe(service, handle, &(struct subscriber){*callbacks, context});
    hand_to_engine(service, handle, job);
    return handle;
}
