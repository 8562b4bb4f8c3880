#include "engine/request_table.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "engine/fair_share.h"
#include "engine/prompt_logprobs.h"
#include "engine/scorecard.h"
#include "engine/stats_tracker.h"
#include "engine/throttle.h"
#include "grammar/grammar.h"

/* A job is opened, which gives it choices, only when its turn is near. Until then it costs little. */
struct entry {
    struct share_entry share_entry; /* first, so that it leads to its entry */
    uint64_t handle;
    struct job *job;
    struct entry_list *list; /* `unopened`, `balanced` or NULL */
    TAILQ_ENTRY(entry) link;
    struct choice_rules *rules;            /* NULL until opened */
    struct sequence_group *sequence_group; /* likewise */
    struct scorecard scorecard;
    struct job_throttle job_throttle;
    int unfinished_count;
    bool started;
    int cached_tokens;
    int64_t started_ms;
};

TAILQ_HEAD(entry_list, entry);

struct request_table {
    const struct model_info *model;
    const struct tokenizer *tokenizer;
    struct report_builder *outbox;
    struct scheduler *scheduler;
    struct prefixes *prefixes;
    struct throttle throttle;
    struct fair_share fair_share;
    struct map entries; /* by handle */
    struct entry_list unopened[PRIORITY_COUNT];
    struct entry_list balanced;            /* those whose groups need it before each plan */
    int outside_choices;                   /* unfinished, and not in the scheduler */
    struct stats_tracker stats_tracker;    /* its figures lack only what the scheduler counts */
    struct token_adjustment *given_biases; /* [spans] for the rows that score a prompt */
};

static bool open_entry(void *context, struct share_entry *share_entry);

struct request_table *request_table_new(const struct model_info *model, const struct tokenizer *tokenizer,
                                        struct scheduler *scheduler, struct prefixes *prefixes,
                                        struct report_builder *outbox) {
    struct request_table *request_table = memory_new(1, sizeof *request_table);
    request_table->model = model;
    request_table->tokenizer = tokenizer;
    request_table->outbox = outbox;
    request_table->scheduler = scheduler;
    request_table->prefixes = prefixes;
    request_table->given_biases = memory_new(model->limits.spans, sizeof *request_table->given_biases);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        TAILQ_INIT(&request_table->unopened[priority]);
    }
    TAILQ_INIT(&request_table->balanced);
    request_table->fair_share = (struct fair_share){
        .scheduler = scheduler, .spans = model->limits.spans, .open = open_entry, .context = request_table};
    fair_share_init(&request_table->fair_share);
    return request_table;
}

static bool was_finished(const struct job *job, int index) {
    return job->progress && job->progress[index].finished;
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

void request_table_add(struct request_table *request_table, uint64_t handle, struct job *job) {
    struct entry *entry = memory_new(1, sizeof *entry);
    entry->handle = handle;
    entry->job = job;
    entry->share_entry.job = job;
    fair_share_add(&request_table->fair_share, &entry->share_entry);
    for (int i = 0; i < job->choice_count; i++) {
        entry->unfinished_count += !was_finished(job, i);
    }
    map_put(&request_table->entries, &handle, sizeof handle, entry);
    move_to(entry, &request_table->unopened[job->priority]);
    request_table->outside_choices += entry->unfinished_count;
    stats_tracker_receive(&request_table->stats_tracker, job);
}

static void free_entry(struct request_table *request_table, struct entry *entry) {
    move_to(entry, NULL);
    fair_share_remove(&request_table->fair_share, &entry->share_entry);
    request_table->outside_choices -=
        entry->sequence_group ? sequence_group_outside_count(entry->sequence_group) : entry->unfinished_count;
    stats_tracker_leave(&request_table->stats_tracker, entry->job, entry->started);
    if (!entry->started) {
        prefixes_release(request_table->prefixes, entry->handle);
    }
    free(entry->scorecard.values);
    sequence_group_free(entry->sequence_group);
    job_throttle_end(&entry->job_throttle);
    choice_rules_free(entry->rules);
    job_free(entry->job);
    free(entry);
}

static void free_visited_entry(void *request_table, const void *key, size_t size, void *entry) {
    (void)key;
    (void)size;
    free_entry(request_table, entry);
}

void request_table_free(struct request_table *request_table) {
    map_each(&request_table->entries, free_visited_entry, request_table);
    map_free(&request_table->entries, NULL);
    free(request_table->given_biases);
    free(request_table);
}

void request_table_withdraw(struct request_table *request_table, uint64_t handle) {
    struct entry *entry = map_remove(&request_table->entries, &handle, sizeof handle);
    if (entry) {
        free_entry(request_table, entry);
    }
}

static void fail(struct request_table *request_table, const struct entry *entry, const struct error *error) {
    report_add_error(request_table->outbox, entry->handle, error);
    request_table_withdraw(request_table, entry->handle);
}

static void balance(struct request_table *request_table, struct entry *entry) {
    request_table->outside_choices -= sequence_group_balance(entry->sequence_group);
    if (!sequence_group_needs_balancing(entry->sequence_group)) {
        move_to(entry, NULL);
    }
}

static void balance_all(struct request_table *request_table) {
    for (struct entry *entry = TAILQ_FIRST(&request_table->balanced), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        balance(request_table, entry);
    }
}

static bool open_entry(void *context, struct share_entry *share_entry) {
    struct request_table *request_table = context;
    struct entry *entry = (struct entry *)share_entry;
    struct error error;
    entry->rules = choice_rules_new(entry->job, request_table->model, request_table->tokenizer);
    entry->rules->token_budget = &entry->job_throttle.token_budget;
    entry->sequence_group = sequence_group_new(entry->rules, request_table->scheduler,
                                               request_table->model->limits.spans, entry, &error);
    if (!entry->sequence_group) {
        fail(request_table, entry, &error);
        return false;
    }
    share_entry->sequence_group = entry->sequence_group;
    move_to(entry, &request_table->balanced);
    balance(request_table, entry);
    return true;
}

static void count_prompt(struct request_table *request_table, struct entry *entry,
                         const struct sequence *sequence, int prompt_tokens) {
    int cached_tokens = MIN(sequence->cached_tokens, prompt_tokens);
    entry->cached_tokens += cached_tokens;
    request_table->stats_tracker.stats.prompt_tokens += prompt_tokens;
    request_table->stats_tracker.stats.cached_tokens += cached_tokens;
}

static void note_start(struct request_table *request_table, const struct sequence *sequence) {
    struct entry *entry = sequence->owner;
    fair_share_note_planned(&request_table->fair_share, &entry->share_entry);
    if (entry->started) {
        return;
    }
    entry->started = true;
    entry->started_ms = clock_unix_ms();
    stats_tracker_start(&request_table->stats_tracker, entry->job);
    prefixes_release(request_table->prefixes, entry->handle);
    count_prompt(request_table, entry, sequence, (int)entry->job->prompt.count);
}

struct plan *request_table_plan(struct request_table *request_table, const struct speculation *speculation) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        while (!TAILQ_EMPTY(&request_table->unopened[priority]) &&
               scheduler_wants(request_table->scheduler, priority)) {
            open_entry(request_table, &TAILQ_FIRST(&request_table->unopened[priority])->share_entry);
        }
    }
    balance_all(request_table);
    fair_share_start_small_jobs(&request_table->fair_share);
    throttle_set_budgets(&request_table->throttle, clock_monotonic_us());
    struct plan *plan = scheduler_plan(request_table->scheduler, speculation);
    if (!plan && throttle_reset(&request_table->throttle)) {
        plan = scheduler_plan(request_table->scheduler, speculation);
    }
    for (int i = 0; plan && i < plan->chunk_count; i++) {
        note_start(request_table, plan->chunks[i].sequence);
    }
    return plan;
}

/* By the thread's own time, so that a busy machine puts no job in debt. */
static int64_t start_timing(const struct entry *entry) {
    return entry->job->constraints.grammar ? clock_thread_us() : 0;
}

static void charge(struct request_table *request_table, struct entry *entry, int64_t started_us) {
    if (entry->job->constraints.grammar) {
        throttle_charge(&request_table->throttle, &entry->job_throttle, clock_thread_us() - started_us);
    }
}

static struct sample_row sample_row_of(struct request_table *request_table, const struct sample *sample) {
    struct sequence *sequence = sample->sequence;
    int64_t started_us = start_timing(sequence->owner);
    struct sample_row row = choice_sample_row(choice_of(sequence), sample->ahead_at);
    charge(request_table, sequence->owner, started_us);
    return row;
}

void request_table_sample_rows(struct request_table *request_table, const struct plan *plan,
                               struct sample_row *rows) {
    /* The row of a choice that has ended is in the batch all the same, and greedy is cheapest. */
    const struct sample_row unwanted = {.sampling = PLAIN_SAMPLING};
    for (int i = 0; i < plan->sample_count; i++) {
        const struct sample *sample = &plan->samples[i];
        if (!sample->sequence) {
            rows[i] = unwanted;
        } else if (sample->given > 0) {
            rows[i] = prompt_logprobs_row(choice_of(sample->sequence), sample->given,
                                          &request_table->given_biases[i]);
        } else {
            rows[i] = sample_row_of(request_table, sample);
        }
        rows[i].logits_shift = sample->output - i;
    }
}

static void report_output(struct request_table *request_table, const struct entry *entry,
                          struct output *output) {
    output->last = entry->unfinished_count == 0;
    output->cached_tokens = entry->cached_tokens;
    output->started_ms = entry->started_ms;
    report_add_output(request_table->outbox, entry->handle, output);
}

static void fail_sample(struct request_table *request_table, const struct sample *sample) {
    struct error error;
    if (sample->given == 0 && choice_has_no_token_left(choice_of(sample->sequence))) {
        error_set(
            &error, ERROR_INVALID_REQUEST,
            "no token could be drawn: allowed_token_ids, bad_words, min_tokens, the answer's format and "
            "the model's generation_config.json together forbid every token");
    } else {
        error_set(&error, ERROR_INTERNAL, "no token could be drawn: the model's logits are not numbers");
    }
    fail(request_table, sample->sequence->owner, &error);
}

static void accept_given(struct request_table *request_table, struct sequence *sequence,
                         struct sample_result result) {
    struct output output = prompt_logprobs_accept(choice_of(sequence), &result);
    report_output(request_table, sequence->owner, &output);
}

static void accept_sample(struct request_table *request_table, struct sequence *sequence,
                          const struct sample_result *result) {
    struct entry *entry = sequence->owner;
    struct error error;
    int64_t started_us = start_timing(entry);
    struct output output = choice_accept(choice_of(sequence), result);
    charge(request_table, entry, started_us);
    if (output.finish == FINISH_ERROR) {
        grammar_explain_overflow(&error);
        fail(request_table, entry, &error);
        return;
    }
    if (output.finish == FINISH_LENGTH && entry->job->stopping.lacks_room) {
        error_set(&error, ERROR_MODEL_CHANGED,
                  "the answer began on a worker with more room, and has filled this one's %zu tokens "
                  "(--max-model-len, --kv-cache-mib)",
                  sequence->tokens.count);
        fail(request_table, entry, &error);
        return;
    }
    bool finished = output.finish != FINISH_NONE;
    entry->unfinished_count -= finished;
    report_output(request_table, entry, &output);
    request_table->stats_tracker.stats.output_tokens += output_has_token(&output);

    if (output.last) {
        request_table_withdraw(request_table, entry->handle);
    } else if (finished) {
        sequence_group_end_choice(entry->sequence_group, output.choice);
    }
}

void request_table_accept(struct request_table *request_table, struct plan *plan,
                          const struct sample_result *results) {
    for (int i = 0; i < plan->sample_count; i++) {
        const struct sample *sample = &plan->samples[i];
        if (!plan_keep_sample(plan, sample)) {
            continue;
        }
        if (results[i].sampled.token < 0) {
            fail_sample(request_table, sample);
        } else if (sample->given > 0) {
            accept_given(request_table, sample->sequence, results[i]);
        } else {
            accept_sample(request_table, sample->sequence, &results[i]);
        }
    }
}

static void accept_scores(struct request_table *request_table, struct sequence *sequence,
                          const float *scores) {
    struct entry *entry = sequence->owner;
    int label_count = request_table->model->score_count;
    struct error error;
    if (!scorecard_add(&entry->scorecard, choice_of(sequence), scores, label_count, &error)) {
        fail(request_table, entry, &error);
        return;
    }
    int token_count = (int)sequence->tokens.count;
    count_prompt(request_table, entry, sequence, token_count);
    int text = choice_of(sequence)->index;
    sequence_group_end_choice(entry->sequence_group, text);
    if (--entry->unfinished_count > 0) {
        report_add_scored_text(request_table->outbox, entry->handle, token_count, text,
                               &(struct scores){scores, 1, label_count});
        return;
    }
    struct output output = scorecard_output(&entry->scorecard, entry->job, label_count);
    report_output(request_table, entry, &output);
    request_table_withdraw(request_table, entry->handle);
}

void request_table_accept_scores(struct request_table *request_table, const struct plan *plan,
                                 const float *scores) {
    for (const struct sample *sample = plan->samples; sample < plan->samples + plan->sample_count; sample++) {
        if (sample->sequence) {
            accept_scores(request_table, sample->sequence,
                          scores + sample->output * request_table->model->score_count);
        }
    }
}

struct engine_stats request_table_stats(const struct request_table *request_table) {
    struct scheduler_counts counts = scheduler_counts(request_table->scheduler);
    struct engine_stats stats = request_table->stats_tracker.stats;
    stats.running_sequences = counts.running;
    stats.waiting_sequences = counts.waiting + request_table->outside_choices;
    stats.preemptions = counts.preemptions;
    return stats;
}
