#include "engine/engine.h"

#include <string.h>

#include "base/memory.h"
#include "base/thread.h"
#include "engine/named_adapters.h"
#include "engine/request_table.h"
#include "scheduler/ngram_proposer.h"
#include "scheduler/snapshots.h"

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

    /* The thread's own: */
    struct runner *runner; /* any thread may call what its header allows */
    struct kv_cache_manager kv_cache;
    struct scheduler *scheduler;
    struct request_table *request_table;
    struct sample_row *rows; /* [spans] */
    struct plan *in_flight;  /* sampled, and not yet waited for */
    struct speculation speculation;
    int64_t drafted_tokens;
    int64_t kept_tokens;
    struct report_builder next_report;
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
        kv_cache_manager_release(&engine->kv_cache, command->handle);
        break;
    case COMMAND_PREFIX:
        kv_cache_manager_call(&engine->kv_cache, command->call);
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
    runner_submit_sample(engine->runner, engine->rows, plan->sample_count);
    engine->in_flight = plan;
}

static bool accept_samples(struct engine *engine, struct plan *plan) {
    engine->in_flight = NULL;
    const struct sample_result *results = runner_wait(engine->runner, &engine->failure);
    if (results) {
        request_table_accept(engine->request_table, plan, results);
    }
    return results != NULL;
}

/* A draft under a grammar or a penalty is sampled a row at a time, each once the token before it has been
 * accepted, so that no token is ever taken back. The first launch has verified all other drafts whole. */
static void follow_drafts(struct engine *engine, struct plan *plan) {
    for (plan_follow_drafts(plan); plan->sample_count > 0; plan_follow_drafts(plan)) {
        submit_sample(engine, plan);
        if (!accept_samples(engine, plan)) {
            return;
        }
    }
}

static void finish_step_in_flight(struct engine *engine) {
    struct plan *plan = engine->in_flight;
    if (!plan || !accept_samples(engine, plan)) {
        return;
    }
    if (plan->drafted_rows > 0) {
        follow_drafts(engine, plan);
        engine->drafted_tokens += plan->drafted_rows;
        engine->kept_tokens += plan->kept_rows;
    }
    runner_end_step(engine->runner, plan->batch.row_count, plan->drafted_rows);
}

static void post_report(struct engine *engine, bool idle) {
    struct engine_report *report = &engine->next_report.report;
    report->stats = request_table_stats(engine->request_table);
    report->stats.active_blocks = block_pool_active(engine->kv_cache.pool);
    report->stats.rows_per_s = step_costs_rows_per_s(runner_step_costs(engine->runner));
    report->stats.drafted_tokens = engine->drafted_tokens;
    report->stats.kept_tokens = engine->kept_tokens;
    bool stats_changed = memcmp(&report->stats, &engine->reported_stats, sizeof report->stats) != 0;
    if (idle || stats_changed || report->output_count > 0 || report->event_count > 0 ||
        report->reply_count > 0) {
        engine->reported_stats = report->stats;
        report->failure = engine->failure;
        mailbox_post(engine->reports, &report_finish(&engine->next_report)->message);
    }
}

static int count_unstarted(const struct engine *engine) {
    struct engine_stats stats = request_table_stats(engine->request_table);
    return engine_stats_unstarted(&stats);
}

static bool is_pooling(const struct engine *engine) {
    return runner_model_info(engine->runner)->pooled_size > 0;
}

static void finish_pooling_step(struct engine *engine, const struct plan *plan) {
    const float *outputs = runner_read_outputs(engine->runner, plan->batch.output_count, &engine->failure);
    if (outputs) {
        runner_end_step(engine->runner, plan->batch.row_count, 0);
        request_table_accept_pooled(engine->request_table, plan, outputs);
    }
}

/* Both orders of kernels/backend.h. Returns whether it started a step. */
static bool run_step(struct engine *engine) {
    int unstarted_jobs = count_unstarted(engine);
    engine->speculation.free_rows = step_costs_free_rows(runner_step_costs(engine->runner));
    struct plan *plan = request_table_plan(engine->request_table, &engine->speculation);
    if (count_unstarted(engine) != unstarted_jobs) {
        post_report(engine, false); /* or a job in a long first step would seem to wait, and be moved */
    }
    if (plan && !runner_submit_forward(engine->runner, &plan->batch, &engine->failure)) {
        return false;
    }
    finish_step_in_flight(engine);
    if (!plan || has_failed(engine)) {
        return false;
    }
    if (is_pooling(engine)) {
        finish_pooling_step(engine, plan);
        return !has_failed(engine);
    }
    submit_sample(engine, plan);
    if (!runner_overlaps_steps(engine->runner) || plan->is_awaited) {
        finish_step_in_flight(engine);
    }
    return !has_failed(engine);
}

/* Returns whether there may be more to do. */
static bool work(struct engine *engine) {
    bool copied = !has_failed(engine) && kv_cache_manager_copy_piece(&engine->kv_cache, &engine->failure);
    if (has_failed(engine)) {
        engine->in_flight = NULL;
        return false;
    }
    if (engine->next_report.report.reply_count > 0) {
        post_report(engine, false); /* the caller can prepare its next piece during the step */
    }
    return run_step(engine) || (copied && !has_failed(engine));
}

/* Returns at the latest when a command has come. */
static void use_idle_time(struct engine *engine) {
    if (!has_failed(engine) &&
        !runner_use_idle_time(engine->runner, mailbox_descriptor(engine->commands), &engine->failure)) {
        post_report(engine, true);
    }
}

static void *run(void *context) {
    struct engine *engine = context;
    use_idle_time(engine);
    run_commands(engine, true);
    while (!engine->stopping) {
        runner_set_busy(engine->runner, true);
        bool idle = !work(engine);
        runner_set_busy(engine->runner, false);
        post_report(engine, idle);
        if (idle) {
            use_idle_time(engine);
        }
        run_commands(engine, idle);
    }
    finish_step_in_flight(engine);
    return NULL;
}

struct engine *engine_start(struct runner *runner, const struct tokenizer *tokenizer,
                            const struct engine_settings *settings, struct mailbox *reports,
                            struct error *error) {
    const struct model_info *info = runner_model_info(runner);
    struct engine *engine = memory_new(1, sizeof *engine);
    if (!kv_cache_manager_open(&engine->kv_cache, runner, settings, &engine->next_report, error)) {
        free(engine);
        return NULL;
    }
    engine->commands = mailbox_new();
    engine->reports = reports;
    engine->runner = runner;
    engine->scheduler = scheduler_new(engine->kv_cache.pool, &info->limits, settings->prefix_caching);
    engine->kv_cache.scheduler = engine->scheduler;
    engine->request_table =
        request_table_new(info, tokenizer, engine->scheduler, &engine->kv_cache, &engine->next_report);
    engine->speculation.most_tokens = is_pooling(engine) ? 0 : settings->speculative_tokens;
    engine->speculation.proposer = &NGRAM_PROPOSER;
    engine->rows = memory_new(info->limits.spans, sizeof *engine->rows);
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
    kv_cache_manager_close(&engine->kv_cache);
    scheduler_free(engine->scheduler);
    engine_report_free(report_finish(&engine->next_report));
    mailbox_free(engine->commands);
    free(engine->rows);
    free(engine);
}

void engine_hash_prompt(const struct engine *engine, struct job *job) {
    const struct model_info *info = runner_model_info(engine->runner);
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
    return runner_busy_ms(engine->runner);
}

size_t engine_block_bytes(const struct engine *engine) {
    return runner_block_bytes(engine->runner) * runner_model_info(engine->runner)->cache_groups.count;
}

int engine_piece_blocks(const struct engine *engine) {
    return runner_piece_blocks(engine->runner);
}

/* A job computes its last token itself. With recurrent state, the prefix ends where the next turn can use it
 * too. */
int engine_prefix_blocks(const struct engine *engine, int prompt_length) {
    const struct model_info *info = runner_model_info(engine->runner);
    return info->cache_groups.state_blocks > 0 ? snapshots_prompt_end(prompt_length, info->block_size)
                                               : (prompt_length - 1) / info->block_size;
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
    tokens_append(&call.tokens, job->prompt.ids,
                  (size_t)block_count * runner_model_info(engine->runner)->block_size);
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
