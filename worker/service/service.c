#include "service/service.h"

#include <stdatomic.h>

#include "base/background.h"
#include "base/map.h"
#include "base/memory.h"
#include "grammar/grammar.h"
#include "service/prepare.h"
#include "service/shaping.h"
#include "service/watchdog.h"

enum {
    REPORTS_PER_TURN = 64 /* then the loop's other work gets a turn */
};

struct service {
    struct service_settings settings;
    struct preparer preparer;
    struct background *background;
    struct background *compiling; /* apart, so that a slow grammar holds up only other new grammars */
    struct grammar_cache *grammars;
    struct engine *engine;
    struct mailbox *reports;
    struct watch *report_watch;
    struct watch *watchdog_watch;
    struct watchdog watchdog;
    bool failed;

    struct map subscribers; /* by ticket, for each job that has not ended */
    uint64_t last_ticket;
    int unreceived_jobs[PRIORITY_COUNT]; /* that the engine's figures do not include yet */
    struct engine_stats stats;
    struct job_totals totals;
    struct service_partner partner;
    int64_t false_hits; /* tokens that the engine found cached only because they were fetched */
};

struct subscriber {
    struct job_listener listener;
    void *context;
    struct preparation *preparation; /* NULL once that has finished */
    struct job *held_back;           /* or NULL */
    int fetched_tokens;
    bool has_output;
    struct job_meter meter;
};

/* A job on its way through the background threads. */
struct preparation {
    struct service *service;
    uint64_t ticket;
    atomic_bool withdrawn;
    struct submission submission; /* points to the two copies below */
    char *body;
    struct choice_progress *progress;

    bool prepared;
    struct request request;
    struct digest *block_hashes; /* a copy, since the engine has the job before the listener hears of it */
    struct error error;
};

static struct subscriber *find_subscriber(const struct service *service, uint64_t ticket) {
    return map_get(&service->subscribers, &ticket, sizeof ticket);
}

/* Returns a copy, since a callback must find its ticket ended. */
static struct subscriber end_ticket(struct service *service, uint64_t ticket) {
    struct subscriber *subscriber = map_remove(&service->subscribers, &ticket, sizeof ticket);
    struct subscriber copy = *subscriber;
    free(subscriber);
    return copy;
}

static void fail_job(struct service *service, uint64_t ticket, const struct error *error) {
    struct subscriber ended = end_ticket(service, ticket);
    job_meter_fail(&ended.meter);
    ended.listener.on_error(ended.context, error);
}

static void fail_service(struct service *service, const struct error *error) {
    if (!service->failed) {
        service->failed = true;
        service->settings.on_failure(service->settings.context, error);
    }
}

static void run_preparation(void *task) {
    struct preparation *preparation = task;
    preparation->prepared =
        !preparation->withdrawn && prepare_job(&preparation->request, &preparation->service->preparer,
                                               &preparation->submission, &preparation->error);
    if (preparation->prepared) {
        struct job *job = preparation->request.job;
        engine_hash_prompt(preparation->service->engine, job);
        preparation->block_hashes =
            memory_copy(job->hashes.items, job->hashes.count * sizeof *job->hashes.items);
        const json_t *source = preparation->request.format.source;
        job->shape.grammar = source ? grammar_find(preparation->service->grammars, source) : NULL;
    }
}

static void compile_grammar(void *task) {
    struct preparation *preparation = task;
    if (preparation->withdrawn) {
        return;
    }
    struct service *service = preparation->service;
    preparation->prepared = shaping_compile_grammar(&preparation->request, &service->preparer,
                                                    service->grammars, &preparation->error);
}

static bool lacks_grammar(const struct preparation *preparation) {
    const struct request *request = &preparation->request;
    return preparation->prepared && request->format.source && !request->job->shape.grammar;
}

static void hand_to_engine(struct service *service, uint64_t ticket, struct job *job) {
    service->unreceived_jobs[job->priority]++;
    engine_submit(service->engine, ticket, job);
}

static void accept_job(struct service *service, struct subscriber *subscriber,
                       struct preparation *preparation) {
    struct request *request = &preparation->request;
    const struct job_terms terms = {
        .prompt_tokens = job_input_tokens(request->job),
        .choice_count = request->scores ? 1 : request->job->choice_count,
        .seed = (int64_t)request->job->sampling.seed,
        .stream = request->stream,
        .warnings = request->warnings.lines,
        .warning_count = request->warnings.count,
        .block_hashes = preparation->block_hashes,
        .block_count = request->job->hashes.count,
    };
    job_meter_accept(&subscriber->meter, request->job);
    const struct service_partner *partner = &service->partner;
    if (partner->hold_back && partner->hold_back(partner->context, preparation->ticket, request->job)) {
        subscriber->held_back = request->job;
    } else {
        hand_to_engine(service, preparation->ticket, request->job);
    }
    request->job = NULL;
    subscriber->listener.on_accepted(subscriber->context, &terms);
}

static void finish_preparation(void *task, bool abandoned) {
    struct preparation *preparation = task;
    struct service *service = preparation->service;
    bool is_wanted = !abandoned && !preparation->withdrawn;
    if (is_wanted && lacks_grammar(preparation)) {
        background_submit(service->compiling, compile_grammar, finish_preparation, preparation);
        return;
    }
    if (is_wanted) {
        struct subscriber *subscriber = find_subscriber(service, preparation->ticket);
        subscriber->preparation = NULL;
        service->unreceived_jobs[preparation->submission.priority]--;
        if (preparation->prepared) {
            accept_job(service, subscriber, preparation);
        } else {
            fail_job(service, preparation->ticket, &preparation->error);
        }
    }
    for (int i = 0; i < preparation->submission.progress_count; i++) {
        tokens_free(&preparation->progress[i].tokens);
    }
    request_free(&preparation->request);
    free(preparation->progress);
    free(preparation->block_hashes);
    free(preparation->body);
    free(preparation);
}

static void deliver(struct service *service, const struct engine_output *news) {
    struct subscriber *subscriber = find_subscriber(service, news->ticket);
    if (!subscriber) {
        return;
    }
    if (news->error) {
        fail_job(service, news->ticket, news->error);
        return;
    }
    if (news->scored_tokens > 0) {
        job_meter_add_text(&subscriber->meter, news->scored_tokens);
        if (subscriber->listener.on_text_scored) {
            subscriber->listener.on_text_scored(subscriber->context);
        }
        return;
    }
    struct output output = news->output;
    int false_hits = MIN(output.cached_tokens, subscriber->fetched_tokens);
    output.cached_tokens -= false_hits;
    service->false_hits += subscriber->has_output ? 0 : false_hits;
    subscriber->has_output = true;
    job_meter_add(&subscriber->meter, &output);
    struct subscriber receiver = output.last ? end_ticket(service, news->ticket) : *subscriber;
    receiver.listener.on_output(receiver.context, &output);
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
            service->partner.on_chain_reply(service->partner.context, &report->replies[i]);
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
        engine_start(settings->model, settings->tokenizer, &settings->engine, reports, error);
    if (!engine) {
        mailbox_free(reports);
        defaults_free(&defaults);
        return NULL;
    }
    struct service *service = memory_new(1, sizeof *service);
    service->settings = *settings;
    service->preparer =
        (struct preparer){*model_facts(settings->model), settings->tokenizer,  settings->chat, defaults,
                          tool_use_of(settings->chat),   settings->force_think};
    service->background = background_new(loop, "prepare");
    service->compiling = background_new(loop, "grammars");
    service->grammars =
        grammar_cache_new(settings->tokenizer, service->preparer.facts.config.vocabulary_size);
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
    job_free(((struct subscriber *)subscriber)->held_back);
    free(subscriber);
}

void service_free(struct service *service) {
    if (!service) {
        return;
    }
    watch_free(service->watchdog_watch);
    watch_free(service->report_watch);
    background_free(service->background);
    background_free(service->compiling);
    engine_stop(service->engine);
    struct letter *letter;
    while ((letter = mailbox_take(service->reports))) {
        engine_report_free((struct engine_report *)letter);
    }
    mailbox_free(service->reports);
    map_free(&service->subscribers, free_subscriber);
    grammar_cache_free(service->grammars);
    defaults_free(&service->preparer.defaults);
    free(service);
}

static uint64_t subscribe(struct service *service, struct subscriber subscriber) {
    uint64_t ticket = service_new_ticket(service);
    map_put(&service->subscribers, &ticket, sizeof ticket, memory_copy(&subscriber, sizeof subscriber));
    return ticket;
}

uint64_t service_submit(struct service *service, const struct submission *submission,
                        const struct job_listener *listener, void *context) {
    struct preparation *preparation = memory_new(1, sizeof *preparation);
    struct job_meter meter = {&service->totals, submission->published_ms};
    uint64_t ticket =
        subscribe(service, (struct subscriber){*listener, context, preparation, .meter = meter});
    preparation->service = service;
    preparation->ticket = ticket;
    preparation->body = memory_copy(submission->body, submission->length);
    preparation->progress =
        progress_copy(submission->progress, submission->progress_count, submission->progress_count);
    preparation->submission = *submission;
    preparation->submission.body = preparation->body;
    preparation->submission.progress = preparation->progress;

    service->unreceived_jobs[submission->priority]++;
    background_submit(service->background, run_preparation, finish_preparation, preparation);
    return ticket;
}

void service_withdraw(struct service *service, uint64_t ticket) {
    if (!find_subscriber(service, ticket)) {
        return;
    }
    struct subscriber ended = end_ticket(service, ticket);
    if (ended.preparation) {
        ended.preparation->withdrawn = true;
        service->unreceived_jobs[ended.preparation->submission.priority]--;
        return;
    }
    if (ended.held_back) {
        service->partner.on_withdrawn(service->partner.context, ticket);
        job_free(ended.held_back);
    }
    engine_withdraw(service->engine, ticket);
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

const struct preparer *service_preparer(const struct service *service) {
    return &service->preparer;
}

void service_set_partner(struct service *service, const struct service_partner *partner) {
    service->partner = *partner;
}

struct engine *service_engine(const struct service *service) {
    return service->engine;
}

uint64_t service_new_ticket(struct service *service) {
    return ++service->last_ticket;
}

void service_release(struct service *service, uint64_t ticket, int fetched_tokens) {
    struct subscriber *subscriber = find_subscriber(service, ticket);
    hand_to_engine(service, ticket, subscriber->held_back);
    subscriber->held_back = NULL;
    subscriber->fetched_tokens = fetched_tokens;
}

uint64_t service_submit_job(struct service *service, struct job *job, const struct job_listener *listener,
                            void *context) {
    uint64_t ticket = subscribe(service, (struct subscriber){*listener, context});
    hand_to_engine(service, ticket, job);
    return ticket;
}
