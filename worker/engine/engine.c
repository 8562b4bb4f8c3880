#include "engine/engine.h"

#include <poll.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "engine/draft_cost.h"
#include "engine/named_adapters.h"
#include "engine/request_table.h"
#include "engine/speed.h"
#include "engine/timing.h"

enum {
    /* Time for a job that waited for the start to come in, or for its answer to go out. */
    IDLE_BEFORE_PACKING_MS = 50
};

enum command_kind {
    COMMAND_SUBMIT,
    COMMAND_WITHDRAW,
    COMMAND_PREFIX,
    COMMAND_STOP,
};

struct command {
    struct message message;
    enum command_kind kind;
    uint64_t handle;
    struct job *job;
    struct prefix_call *call;
};

struct engine {
    pthread_t thread;
    struct mailbox *commands;
    struct mailbox *reports;
    _Atomic int64_t step_started_ms; /* monotonic; 0 between steps */

    /* The thread's own: */
    struct model *model;
    struct backend *backend;
    struct kv_cache_manager kv_cache; /* its sizes never change, and any thread may read them */
    struct scheduler *scheduler;
    struct prefixes *prefixes;
    struct request_table *request_table;
    struct sample_row *rows;       /* [spans] */
    struct sample_result *results; /* [spans] */
    float *scores;                 /* [spans][labels], or NULL for a model that generates */
    struct plan *in_flight;        /* sampled, and not yet waited for */
    int64_t in_flight_since_us;
    int64_t step_finished_us;
    struct speed speed;
    struct draft_cost draft_cost;
    int speculative_tokens;
    int64_t drafted_tokens;
    int64_t kept_tokens;
    struct report_builder outbox;
    struct engine_stats reported_stats;
    struct error failure;
    bool stopping;
};

static void run_command(struct engine *engine, struct command *command) {
    switch (command->kind) {
    case COMMAND_SUBMIT:
        request_table_add(engine->request_table, command->handle, command->job);
        break;
    case COMMAND_WITHDRAW:
        request_table_withdraw(engine->request_table, command->handle);
        prefixes_release(engine->prefixes, command->handle);
        break;
    case COMMAND_PREFIX:
        prefixes_call(engine->prefixes, command->call);
        break;
    case COMMAND_STOP:
        engine->stopping = true;
        break;
    }
    free(command);
}

static void run_commands(struct engine *engine, bool idle) {
    struct message *message = idle ? mailbox_wait(engine->commands) : mailbox_take(engine->commands);
    while (message) {
        run_command(engine, (struct command *)message);
        message = mailbox_take(engine->commands);
    }
}

static bool has_failed(const struct engine *engine) {
    return engine->failure.code != ERROR_NONE;
}

static void submit_sample(struct engine *engine, struct plan *plan) {
    request_table_sample_rows(engine->request_table, plan, engine->rows);
    engine->backend->ops->submit_sample(engine->backend, model_logits(engine->model), engine->rows,
                                        plan->sample_count);
    engine->in_flight = plan;
}

static bool wait_for_samples(struct engine *engine) {
    engine->in_flight = NULL;
    return engine->backend->ops->wait(engine->backend, engine->results, &engine->failure) &&
           model_check_files(engine->model, &engine->failure);
}

/* Drafted rows are sampled one after another, each once the token before it has been accepted. So penalties
 * and grammars never have to take a token back. */
static void follow_drafts(struct engine *engine, struct plan *plan) {
    engine->drafted_tokens += plan->drafted_rows;
    for (plan_follow_drafts(plan); plan->sample_count > 0; plan_follow_drafts(plan)) {
        submit_sample(engine, plan);
        if (!wait_for_samples(engine)) {
            return;
        }
        engine->kept_tokens += plan->sample_count;
        request_table_accept(engine->request_table, plan, engine->results);
    }
}

/* Steps on weights that are not packed yet say nothing of later ones. */
static void time_step(struct engine *engine, const struct plan *plan, int64_t submitted_us) {
    double step_s = timing_step_s(&engine->step_finished_us, submitted_us, clock_monotonic_us());
    if (step_s > 0 && model_is_packed(engine->model)) {
        speed_note_step(&engine->speed, plan->batch.row_count, step_s);
        draft_cost_note_step(&engine->draft_cost, plan->batch.row_count, plan->drafted_rows, step_s);
    }
}

static void finish_step_in_flight(struct engine *engine) {
    struct plan *plan = engine->in_flight;
    if (!plan || !wait_for_samples(engine)) {
        return;
    }
    request_table_accept(engine->request_table, plan, engine->results);
    if (plan->drafted_rows > 0) {
        follow_drafts(engine, plan);
    }
    time_step(engine, plan, engine->in_flight_since_us);
}

static void post_report(struct engine *engine, bool idle) {
    struct engine_report *report = &engine->outbox.report;
    report->stats = request_table_stats(engine->request_table);
    report->stats.active_blocks = block_pool_active(engine->kv_cache.pool);
    report->stats.rows_per_s = speed_rows_per_s(&engine->speed);
    report->stats.drafted_tokens = engine->drafted_tokens;
    report->stats.kept_tokens = engine->kept_tokens;
    bool stats_changed = memcmp(&report->stats, &engine->reported_stats, sizeof report->stats) != 0;
    if (idle || stats_changed || report->output_count > 0 || report->event_count > 0 ||
        report->reply_count > 0) {
        engine->reported_stats = report->stats;
        report->failure = engine->failure;
        mailbox_post(engine->reports, &report_finish(&engine->outbox)->message);
    }
}

static int count_unstarted(const struct engine *engine) {
    struct engine_stats stats = request_table_stats(engine->request_table);
    return engine_stats_unstarted(&stats);
}

/* The next forward pass would overwrite the scores, so these steps never overlap. Drawing nothing ends the
 * step, and tells whether the device has failed. */
static void finish_scoring_step(struct engine *engine, const struct plan *plan, int64_t submitted_us) {
    struct backend *backend = engine->backend;
    struct activation *scores = model_logits(engine->model);
    backend->ops->submit_sample(backend, scores, engine->rows, 0);
    if (!wait_for_samples(engine)) {
        return;
    }
    time_step(engine, plan, submitted_us);
    if (plan->sample_count > 0) {
        backend->ops->read(backend, engine->scores, scores, plan->batch.output_count);
        request_table_accept_scores(engine->request_table, plan, engine->scores);
    }
}

/* Both orders of kernels/backend.h. Returns whether it started a step. */
static bool run_step(struct engine *engine) {
    int unstarted_jobs = count_unstarted(engine);
    struct speculation speculation = {engine->speculative_tokens, draft_cost_free_rows(&engine->draft_cost)};
    struct plan *plan = request_table_plan(engine->request_table, &speculation);
    if (count_unstarted(engine) != unstarted_jobs) {
        post_report(engine, false); /* or a job in a long first step would seem to wait, and be moved */
    }
    if (plan && !model_pack_for_step(engine->model, &engine->failure)) {
        return false;
    }
    int64_t submitted_us = clock_monotonic_us();
    engine->step_started_ms = submitted_us / 1000; /* the watchdog judges packing and the step apart */
    if (plan) {
        model_submit_forward(engine->model, &plan->batch);
    }
    finish_step_in_flight(engine);
    if (!plan || has_failed(engine)) {
        return false;
    }
    if (engine->scores) {
        finish_scoring_step(engine, plan, submitted_us);
        return !has_failed(engine);
    }
    submit_sample(engine, plan);
    engine->in_flight_since_us = submitted_us;
    if (!engine->backend->overlaps_steps || plan->is_awaited) {
        finish_step_in_flight(engine);
    }
    return !has_failed(engine);
}

/* Returns whether there may be more to do. */
static bool work(struct engine *engine) {
    bool copied = !has_failed(engine) && prefixes_copy_piece(engine->prefixes, &engine->failure);
    if (has_failed(engine)) {
        engine->in_flight = NULL;
        return false;
    }
    if (engine->outbox.report.reply_count > 0) {
        post_report(engine, false); /* the caller can prepare its next piece during the step */
    }
    return run_step(engine) || (copied && !has_failed(engine));
}

/* Returns once the weights are packed, or a command has come. */
static void pack_while_idle(struct engine *engine) {
    struct pollfd commands = {mailbox_descriptor(engine->commands), POLLIN};
    int wait_ms = IDLE_BEFORE_PACKING_MS;
    while (!model_is_packed(engine->model) && !has_failed(engine) && poll(&commands, 1, wait_ms) <= 0) {
        wait_ms = 0;
        engine->step_started_ms = clock_monotonic_ms();
        if (!model_pack_piece(engine->model, &engine->failure)) {
            post_report(engine, true);
        }
        engine->step_started_ms = 0;
    }
}

static void *run(void *context) {
    struct engine *engine = context;
    pack_while_idle(engine);
    run_commands(engine, true);
    while (!engine->stopping) {
        engine->step_started_ms = clock_monotonic_ms();
        bool idle = !work(engine);
        engine->step_started_ms = 0;
        post_report(engine, idle);
        if (idle) {
            pack_while_idle(engine);
        }
        run_commands(engine, idle);
    }
    finish_step_in_flight(engine);
    return NULL;
}

struct engine *engine_start(struct model *model, const struct tokenizer *tokenizer,
                            const struct engine_settings *settings, struct mailbox *reports,
                            struct error *error) {
    const struct model_info *info = model_info(model);
    struct engine *engine = memory_new(1, sizeof *engine);
    if (!kv_cache_manager_open(&engine->kv_cache, model, settings, &engine->outbox, error)) {
        free(engine);
        return NULL;
    }
    engine->commands = mailbox_new();
    engine->reports = reports;
    engine->model = model;
    engine->backend = model_backend(model);
    engine->scheduler = scheduler_new(engine->kv_cache.pool, &info->limits, settings->prefix_caching);
    engine->prefixes = prefixes_new(&engine->kv_cache, engine->scheduler, settings->prefix_caching);
    engine->request_table =
        request_table_new(info, tokenizer, engine->scheduler, engine->prefixes, &engine->outbox);
    engine->speed = speed_unknown(&info->limits, &engine->backend->suggested);
    engine->speculative_tokens = settings->speculative_tokens;
    engine->rows = memory_new(info->limits.spans, sizeof *engine->rows);
    engine->results = memory_new(info->limits.spans, sizeof *engine->results);
    if (info->score_count > 0) {
        engine->scores = memory_new(info->limits.spans, info->score_count * sizeof *engine->scores);
        engine->speculative_tokens = 0;
    }
    thread_start(&engine->thread, "engine", run, engine);
    return engine;
}

static void post(struct engine *engine, struct command command) {
    mailbox_post(engine->commands, memory_copy(&command, sizeof command));
}

void engine_stop(struct engine *engine) {
    post(engine, (struct command){.kind = COMMAND_STOP});
    pthread_join(engine->thread, NULL);
    request_table_free(engine->request_table);
    prefixes_free(engine->prefixes);
    scheduler_free(engine->scheduler);
    kv_cache_manager_close(&engine->kv_cache);
    engine_report_free(report_finish(&engine->outbox));
    mailbox_free(engine->commands);
    free(engine->rows);
    free(engine->results);
    free(engine->scores);
    free(engine);
}

void engine_hash_prompt(const struct engine *engine, struct job *job) {
    const struct model_info *info = model_info(engine->model);
    if (job->hashes.items) {
        return;
    }
    const char *adapter = named_adapter_name(info, job->adapter);
    struct digest root =
        block_hash_root(&info->fingerprint, named_adapter_digest(info, job->adapter), &job->cache_salt);
    job->hashes = block_hashes_compute(&root, adapter, &job->prompt, info->block_size);
    job->hashes.salt = job->cache_salt;
    for (int i = 0; job->texts && i < job->choice_count; i++) {
        job->texts[i].hashes = block_hashes_compute(&root, adapter, &job->texts[i].tokens, info->block_size);
        job->texts[i].hashes.salt = job->cache_salt;
    }
}

void engine_submit(struct engine *engine, uint64_t handle, struct job *job) {
    engine_hash_prompt(engine, job);
    post(engine, (struct command){.kind = COMMAND_SUBMIT, .handle = handle, .job = job});
}

void engine_withdraw(struct engine *engine, uint64_t handle) {
    post(engine, (struct command){.kind = COMMAND_WITHDRAW, .handle = handle});
}

int64_t engine_step_age_ms(const struct engine *engine) {
    int64_t started_ms = engine->step_started_ms;
    return started_ms == 0 ? 0 : clock_monotonic_ms() - started_ms;
}

size_t engine_block_bytes(const struct engine *engine) {
    return engine->kv_cache.block_bytes;
}

int engine_piece_blocks(const struct engine *engine) {
    return engine->kv_cache.piece_blocks;
}

static void post_call(struct engine *engine, struct prefix_call call) {
    post(engine, (struct command){.kind = COMMAND_PREFIX, .call = memory_copy(&call, sizeof call)});
}

void engine_hold_prefix(struct engine *engine, uint64_t handle, const struct job *job, int block_count) {
    struct prefix_call call = {
        .kind = PREFIX_CALL_HOLD,
        .handle = handle,
        .hold = {.table = block_table_for(&job->hashes), .priority = job->priority},
    };
    tokens_append(&call.tokens, job->prompt.ids, (size_t)block_count * model_info(engine->model)->block_size);
    post_call(engine, call);
}

void engine_export_blocks(struct engine *engine, uint64_t handle, int first, int count) {
    post_call(engine, (struct prefix_call){
                          .kind = PREFIX_CALL_EXPORT, .handle = handle, .first = first, .count = count});
}

void engine_import_blocks(struct engine *engine, uint64_t handle, int first, struct buffer *bytes) {
    post_call(engine, (struct prefix_call){
                          .kind = PREFIX_CALL_IMPORT, .handle = handle, .first = first, .bytes = *bytes});
    *bytes = (struct buffer){0};
}
