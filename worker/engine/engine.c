#include "engine/engine.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/roster.h"

enum command_kind {
    COMMAND_SUBMIT,
    COMMAND_WITHDRAW,
    COMMAND_STOP,
};

struct command {
    struct letter letter;
    enum command_kind kind;
    uint64_t ticket;
    struct job *job;
};

struct engine {
    pthread_t thread;
    struct mailbox *commands;
    struct mailbox *reports;
    _Atomic int64_t step_started_ms; /* monotonic; 0 between steps */

    /* The thread's own: */
    struct model *model;
    struct backend *backend;
    struct roster *roster;
    struct sample_row *rows;       /* [spans] */
    struct sample_result *results; /* [spans] */
    const struct plan *in_flight;  /* sampled, and not yet waited for */
    struct report_draft draft;
    struct engine_stats reported_stats;
    struct error failure;
    bool stopping;
};

static void obey(struct engine *engine, struct command *command) {
    switch (command->kind) {
    case COMMAND_SUBMIT:
        roster_add(engine->roster, command->ticket, command->job);
        break;
    case COMMAND_WITHDRAW:
        roster_withdraw(engine->roster, command->ticket);
        break;
    case COMMAND_STOP:
        engine->stopping = true;
        break;
    }
    free(command);
}

static void obey_commands(struct engine *engine, bool idle) {
    struct letter *letter = idle ? mailbox_wait(engine->commands) : mailbox_take(engine->commands);
    while (letter) {
        obey(engine, (struct command *)letter);
        letter = mailbox_take(engine->commands);
    }
}

static bool has_failed(const struct engine *engine) {
    return engine->failure.code != ERROR_NONE;
}

static void submit_sample(struct engine *engine, const struct plan *plan) {
    roster_sample_rows(plan, engine->rows);
    engine->backend->ops->submit_sample(engine->backend, model_logits(engine->model), engine->rows,
                                        plan->batch.output_count);
    engine->in_flight = plan;
}

static void finish_step_in_flight(struct engine *engine) {
    const struct plan *plan = engine->in_flight;
    engine->in_flight = NULL;
    if (plan && engine->backend->ops->wait(engine->backend, engine->results, &engine->failure)) {
        roster_accept(engine->roster, plan, engine->results);
    }
}

/* Both orders of kernels/backend.h. Returns whether it started a step. */
static bool run_step(struct engine *engine) {
    const struct plan *plan = roster_plan(engine->roster);
    if (plan) {
        model_submit_forward(engine->model, &plan->batch);
    }
    finish_step_in_flight(engine);
    if (!plan || has_failed(engine)) {
        return false;
    }
    submit_sample(engine, plan);
    if (!engine->backend->overlaps_steps) {
        finish_step_in_flight(engine);
    }
    return !has_failed(engine);
}

static void report_news(struct engine *engine, bool idle) {
    struct engine_report *report = &engine->draft.report;
    report->stats = roster_stats(engine->roster);
    bool stats_changed = memcmp(&report->stats, &engine->reported_stats, sizeof report->stats) != 0;
    if (idle || stats_changed || report->output_count > 0 || report->event_count > 0) {
        engine->reported_stats = report->stats;
        report->failure = engine->failure;
        mailbox_post(engine->reports, &report_finish(&engine->draft)->letter);
    }
}

static void *run(void *context) {
    struct engine *engine = context;
    obey_commands(engine, true);
    while (!engine->stopping) {
        engine->step_started_ms = clock_monotonic_ms();
        bool idle = has_failed(engine) || !run_step(engine);
        engine->step_started_ms = 0;
        report_news(engine, idle);
        obey_commands(engine, idle);
    }
    finish_step_in_flight(engine);
    return NULL;
}

struct engine *engine_start(struct model *model, const struct tokenizer *tokenizer,
                            const struct engine_settings *settings, struct mailbox *reports,
                            struct error *error) {
    (void)error;
    const struct model_facts *facts = model_facts(model);
    struct engine *engine = memory_new(1, sizeof *engine);
    engine->commands = mailbox_new();
    engine->reports = reports;
    engine->model = model;
    engine->backend = model_backend(model);
    engine->roster = roster_new(facts, tokenizer, settings, &engine->draft);
    engine->rows = memory_new(facts->limits.spans, sizeof *engine->rows);
    engine->results = memory_new(facts->limits.spans, sizeof *engine->results);
    pthread_create(&engine->thread, NULL, run, engine);
    pthread_setname_np(engine->thread, "engine");
    return engine;
}

static void post(struct engine *engine, struct command command) {
    mailbox_post(engine->commands, memory_copy(&command, sizeof command));
}

void engine_stop(struct engine *engine) {
    post(engine, (struct command){.kind = COMMAND_STOP});
    pthread_join(engine->thread, NULL);
    roster_free(engine->roster);
    engine_report_free(report_finish(&engine->draft));
    mailbox_free(engine->commands);
    free(engine->rows);
    free(engine->results);
    free(engine);
}

void engine_submit(struct engine *engine, uint64_t ticket, struct job *job) {
    post(engine, (struct command){.kind = COMMAND_SUBMIT, .ticket = ticket, .job = job});
}

void engine_withdraw(struct engine *engine, uint64_t ticket) {
    post(engine, (struct command){.kind = COMMAND_WITHDRAW, .ticket = ticket});
}

int64_t engine_step_age_ms(const struct engine *engine) {
    int64_t started_ms = engine->step_started_ms;
    return started_ms == 0 ? 0 : clock_monotonic_ms() - started_ms;
}
