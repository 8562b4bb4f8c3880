#include "engine/request_table.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "engine/fair_share.h"
#include "engine/named_adapters.h"
#include "engine/throttle.h"
#include "grammar/grammar.h"

/* A job is opened, which gives it choices, only when its turn is near. Until then it costs little. */
struct entry {
    struct share_entry share; /* first, so that it leads to its entry */
    uint64_t handle;
    struct job *job;
    struct entry_list *list; /* `unopened`, `balanced` or NULL */
    TAILQ_ENTRY(entry) link;
    struct choice_rules *rules;   /* NULL until opened */
    struct sequence_group *group; /* likewise */
    struct job_throttle throttle;
    int unfinished_count;
    bool started;
    int cached_tokens;
    int64_t started_ms;
};

TAILQ_HEAD(entry_list, entry);

struct request_table {
    const struct model_info *model;
    const struct tokenizer *tokenizer;
    struct report_builder *next_report;
    struct scheduler *scheduler;
    struct kv_cache_manager *kv_cache;
    struct throttle throttle;
    struct fair_share fair_share;
    struct map entries; /* by handle */
    struct entry_list unopened[PRIORITY_COUNT];
    struct entry_list balanced; /* those whose groups need it before each plan */
    int outside_choices;        /* unfinished, and not in the scheduler */
    struct engine_stats stats;  /* all but what the scheduler counts */
    int waiting_by_adapter[MAX_ADAPTERS + 1];
    int running_by_adapter[MAX_ADAPTERS + 1];
    struct token_adjustment *prompt_biases; /* [spans] for the rows of prompt log-probabilities */
};

static bool open_entry(void *context, struct share_entry *share);

struct request_table *request_table_new(const struct model_info *model, const struct tokenizer *tokenizer,
                                        struct scheduler *scheduler, struct kv_cache_manager *kv_cache,
                                        struct report_builder *next_report) {
    struct request_table *table = memory_new(1, sizeof *table);
    table->model = model;
    table->tokenizer = tokenizer;
    table->next_report = next_report;
    table->scheduler = scheduler;
    table->kv_cache = kv_cache;
    table->prompt_biases = memory_new(model->limits.spans, sizeof *table->prompt_biases);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        TAILQ_INIT(&table->unopened[priority]);
    }
    TAILQ_INIT(&table->balanced);
    table->fair_share = (struct fair_share){
        .scheduler = scheduler, .spans = model->limits.spans, .open = open_entry, .context = table};
    fair_share_init(&table->fair_share);
    return table;
}

/* Counts a job in or out, among those that wait or those that have started. */
static void count_job(struct request_table *table, const struct entry *entry, int change) {
    int adapter = entry->job->adapter;
    int *count = entry->started ? &table->running_by_adapter[adapter] : &table->waiting_by_adapter[adapter];
    uint64_t *set = entry->started ? &table->stats.running_adapters : &table->stats.waiting_adapters;
    *count += change;
    *set = *count > 0 ? *set | named_adapter_bit(adapter) : *set & ~named_adapter_bit(adapter);
    table->stats.unstarted_jobs[entry->job->priority] += entry->started ? 0 : change;
}

/* `list` may be NULL. */
static void move_to(struct entry *entry, struct entry_list *list) {
    if (entry->list) {
        TAILQ_REMOVE(entry->list, entry, link);
    }
    entry->list = list;
    if (list) {
        TAILQ_INSERT_TAIL(list, entry, link);
    }
}

void request_table_add(struct request_table *table, uint64_t handle, struct job *job) {
    struct entry *entry = memory_new(1, sizeof *entry);
    entry->handle = handle;
    entry->job = job;
    entry->share.job = job;
    fair_share_add(&table->fair_share, &entry->share);
    for (int i = 0; i < job->choice_count; i++) {
        entry->unfinished_count += !job->progress || !job->progress[i].finished;
    }
    map_put(&table->entries, &handle, sizeof handle, entry);
    move_to(entry, &table->unopened[job->priority]);
    table->outside_choices += entry->unfinished_count;
    table->stats.received_jobs[job->priority]++;
    count_job(table, entry, 1);
}

static void free_entry(struct request_table *table, struct entry *entry) {
    move_to(entry, NULL);
    fair_share_remove(&table->fair_share, &entry->share);
    table->outside_choices -=
        entry->group ? sequence_group_outside_count(entry->group) : entry->unfinished_count;
    count_job(table, entry, -1);
    if (!entry->started) {
        kv_cache_manager_release(table->kv_cache, entry->handle);
    }
    sequence_group_free(entry->group);
    job_throttle_end(&entry->throttle);
    choice_rules_free(entry->rules);
    job_free(entry->job);
    free(entry);
}

static void free_visited_entry(void *table, const void *key, size_t size, void *entry) {
    (void)key;
    (void)size;
    free_entry(table, entry);
}

void request_table_free(struct request_table *table) {
    map_each(&table->entries, free_visited_entry, table);
    map_free(&table->entries, NULL);
    free(table->prompt_biases);
    free(table);
}

void request_table_withdraw(struct request_table *table, uint64_t handle) {
    struct entry *entry = map_remove(&table->entries, &handle, sizeof handle);
    if (entry) {
        free_entry(table, entry);
    }
}

static void fail(struct request_table *table, const struct entry *entry, const struct error *error) {
    report_add_error(table->next_report, entry->handle, error);
    request_table_withdraw(table, entry->handle);
}

static void balance(struct request_table *table, struct entry *entry) {
    table->outside_choices -= sequence_group_balance(entry->group);
    if (!sequence_group_needs_balancing(entry->group)) {
        move_to(entry, NULL);
    }
}

static bool open_entry(void *context, struct share_entry *share) {
    struct request_table *table = context;
    struct entry *entry = (struct entry *)share;
    struct error error;
    entry->rules = choice_rules_new(entry->job, table->model, table->tokenizer);
    entry->rules->token_budget = &entry->throttle.token_budget;
    entry->group =
        sequence_group_new(entry->rules, table->scheduler, table->model->limits.spans, entry, &error);
    if (!entry->group) {
        fail(table, entry, &error);
        return false;
    }
    share->group = entry->group;
    move_to(entry, &table->balanced);
    balance(table, entry);
    return true;
}

static void count_prompt(struct request_table *table, struct entry *entry, const struct sequence *sequence,
                         int prompt_tokens) {
    int cached_tokens = MIN(sequence->cached_tokens, prompt_tokens);
    entry->cached_tokens += cached_tokens;
    table->stats.prompt_tokens += prompt_tokens;
    table->stats.cached_tokens += cached_tokens;
}

static void note_start(struct request_table *table, const struct sequence *sequence) {
    struct entry *entry = sequence->owner;
    fair_share_note_planned(&table->fair_share, &entry->share);
    if (entry->started) {
        return;
    }
    count_job(table, entry, -1);
    entry->started = true;
    entry->started_ms = clock_unix_ms();
    count_job(table, entry, 1);
    kv_cache_manager_release(table->kv_cache, entry->handle);
    count_prompt(table, entry, sequence, (int)entry->job->prompt.count);
}

struct plan *request_table_plan(struct request_table *table, const struct speculation *speculation) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        while (!TAILQ_EMPTY(&table->unopened[priority]) && scheduler_wants(table->scheduler, priority)) {
            open_entry(table, &TAILQ_FIRST(&table->unopened[priority])->share);
        }
    }
    for (struct entry *entry = TAILQ_FIRST(&table->balanced), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        balance(table, entry);
    }
    fair_share_start_small_jobs(&table->fair_share);
    throttle_set_budgets(&table->throttle, clock_monotonic_us());
    struct plan *plan = scheduler_plan(table->scheduler, speculation);
    if (!plan && throttle_reset(&table->throttle)) {
        plan = scheduler_plan(table->scheduler, speculation);
    }
    for (int i = 0; plan && i < plan->chunk_count; i++) {
        note_start(table, plan->chunks[i].sequence);
    }
    return plan;
}

/* By the thread's own time, so that a busy machine throttles no job. */
static int64_t start_timing(const struct entry *entry) {
    return entry->job->constraints.grammar ? clock_thread_us() : 0;
}

static void charge(struct request_table *table, struct entry *entry, int64_t started_us) {
    if (entry->job->constraints.grammar) {
        throttle_charge(&table->throttle, &entry->throttle, clock_thread_us() - started_us);
    }
}

static struct sample_row sample_row_of(struct request_table *table, const struct sample *sample) {
    struct sequence *sequence = sample->sequence;
    int64_t started_us = start_timing(sequence->owner);
    struct sample_row row = choice_sample_row(choice_of(sequence), sample->ahead_at);
    charge(table, sequence->owner, started_us);
    return row;
}

void request_table_sample_rows(struct request_table *table, const struct plan *plan,
                               struct sample_row *rows) {
    /* The row of a choice that has ended is in the batch all the same, and greedy is cheapest. */
    const struct sample_row unwanted = {.sampling = PLAIN_SAMPLING};
    for (int i = 0; i < plan->sample_count; i++) {
        const struct sample *sample = &plan->samples[i];
        if (!sample->sequence) {
            rows[i] = unwanted;
        } else if (sample->prompt_position > 0) {
            rows[i] = choice_prompt_row(choice_of(sample->sequence), sample->prompt_position,
                                        &table->prompt_biases[i]);
        } else {
            rows[i] = sample_row_of(table, sample);
        }
        rows[i].logits_shift = sample->output - i;
    }
}

/* Reports the output, and ends its choice or its job if it does. */
static void deliver(struct request_table *table, struct entry *entry, struct output *output) {
    bool finishes = output->finish != FINISH_NONE;
    entry->unfinished_count -= finishes;
    output->last = entry->unfinished_count == 0;
    output->cached_tokens = entry->cached_tokens;
    output->started_ms = entry->started_ms;
    report_add_output(table->next_report, entry->handle, output);
    if (output->last) {
        request_table_withdraw(table, entry->handle);
    } else if (finishes) {
        sequence_group_end_choice(entry->group, output->choice);
    }
}

static void fail_sample(struct request_table *table, const struct sample *sample) {
    struct error error;
    if (sample->prompt_position == 0 && choice_has_no_token_left(choice_of(sample->sequence))) {
        error_set(
            &error, ERROR_INVALID_REQUEST,
            "no token could be drawn: allowed_token_ids, bad_words, min_tokens, the answer's format and "
            "the model's generation_config.json together forbid every token");
    } else {
        error_set(&error, ERROR_INTERNAL, "no token could be drawn: the model's logits are not numbers");
    }
    fail(table, sample->sequence->owner, &error);
}

static void accept_sample(struct request_table *table, struct sequence *sequence,
                          const struct sample_result *result) {
    struct entry *entry = sequence->owner;
    struct error error;
    int64_t started_us = start_timing(entry);
    struct output output = choice_accept(choice_of(sequence), result);
    charge(table, entry, started_us);
    if (output.finish == FINISH_ERROR) {
        grammar_explain_overflow(&error);
        fail(table, entry, &error);
        return;
    }
    if (output.finish == FINISH_LENGTH && entry->job->stopping.lacks_room) {
        error_set(&error, ERROR_MODEL_CHANGED,
                  "the answer began on a worker with more room, and has filled this one's %zu tokens "
                  "(--max-model-len, --kv-cache-mib)",
                  sequence->tokens.count);
        fail(table, entry, &error);
        return;
    }
    table->stats.output_tokens += output_has_token(&output);
    deliver(table, entry, &output);
}

void request_table_accept(struct request_table *table, struct plan *plan,
                          const struct sample_result *results) {
    for (int i = 0; i < plan->sample_count; i++) {
        const struct sample *sample = &plan->samples[i];
        if (!plan_keep_sample(plan, sample)) {
            continue;
        }
        if (results[i].sampled.token < 0) {
            fail_sample(table, sample);
        } else if (sample->prompt_position > 0) {
            struct sample_result result = results[i];
            struct output output = choice_accept_prompt(choice_of(sample->sequence), &result);
            deliver(table, sample->sequence->owner, &output);
        } else {
            accept_sample(table, sample->sequence, &results[i]);
        }
    }
}

static void accept_pooled(struct request_table *table, struct sequence *sequence, const float *values) {
    struct entry *entry = sequence->owner;
    struct output output = output_without_token(choice_of(sequence)->index);
    output.partial = (struct partial_result){output.choice, (int)sequence->tokens.count, values,
                                             table->model->pooled_size};
    output.finish = FINISH_STOP;
    count_prompt(table, entry, sequence, output.partial.token_count);
    deliver(table, entry, &output);
}

void request_table_accept_pooled(struct request_table *table, const struct plan *plan, const float *outputs) {
    for (const struct sample *sample = plan->samples; sample < plan->samples + plan->sample_count; sample++) {
        if (sample->sequence) {
            accept_pooled(table, sample->sequence, outputs + sample->output * table->model->pooled_size);
        }
    }
}

struct engine_stats request_table_stats(const struct request_table *table) {
    struct scheduler_counts counts = scheduler_counts(table->scheduler);
    struct engine_stats stats = table->stats;
    stats.running_sequences = counts.running;
    stats.waiting_sequences = counts.waiting + table->outside_choices;
    stats.preemptions = counts.preemptions;
    return stats;
}
