#include "engine/roster.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "engine/fair_share.h"
#include "engine/headcount.h"
#include "engine/pacing.h"
#include "engine/prompt_logprobs.h"
#include "engine/scorecard.h"
#include "grammar/grammar.h"

/* A job is opened, which gives it choices, only when its turn is near. Until then it costs little. */
struct entry {
    struct contender contender; /* first, so that it leads to its entry */
    uint64_t ticket;
    struct job *job;
    struct entry_list *list; /* `unopened`, `balanced` or NULL */
    TAILQ_ENTRY(entry) link;
    struct choice_rules *rules; /* NULL until opened */
    struct lineup *lineup;      /* likewise */
    struct scorecard scorecard;
    struct pace pace;
    int unfinished_count;
    bool started;
    int cached_tokens;
    int64_t started_ms;
};

TAILQ_HEAD(entry_list, entry);

struct roster {
    const struct model_info *model;
    const struct tokenizer *tokenizer;
    struct report_builder *news;
    struct scheduler *scheduler;
    struct prefixes *prefixes;
    struct pacing pacing;
    struct fair_share fair_share;
    struct map entries; /* by ticket */
    struct entry_list unopened[PRIORITY_COUNT];
    struct entry_list balanced;            /* those whose lineups need it before each plan */
    int outside_choices;                   /* unfinished, and not in the scheduler */
    struct headcount headcount;            /* its figures lack only what the scheduler counts */
    struct token_adjustment *given_biases; /* [spans] for the rows that score a prompt */
};

static bool open_entry(void *context, struct contender *contender);

struct roster *roster_new(const struct model_info *model, const struct tokenizer *tokenizer,
                          struct scheduler *scheduler, struct prefixes *prefixes,
                          struct report_builder *news) {
    struct roster *roster = memory_new(1, sizeof *roster);
    roster->model = model;
    roster->tokenizer = tokenizer;
    roster->news = news;
    roster->scheduler = scheduler;
    roster->prefixes = prefixes;
    roster->given_biases = memory_new(model->limits.spans, sizeof *roster->given_biases);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        TAILQ_INIT(&roster->unopened[priority]);
    }
    TAILQ_INIT(&roster->balanced);
    roster->fair_share = (struct fair_share){
        .scheduler = scheduler, .spans = model->limits.spans, .open = open_entry, .context = roster};
    fair_share_init(&roster->fair_share);
    return roster;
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

void roster_add(struct roster *roster, uint64_t ticket, struct job *job) {
    struct entry *entry = memory_new(1, sizeof *entry);
    entry->ticket = ticket;
    entry->job = job;
    entry->contender.job = job;
    fair_share_add(&roster->fair_share, &entry->contender);
    for (int i = 0; i < job->choice_count; i++) {
        entry->unfinished_count += !was_finished(job, i);
    }
    map_put(&roster->entries, &ticket, sizeof ticket, entry);
    move_to(entry, &roster->unopened[job->priority]);
    roster->outside_choices += entry->unfinished_count;
    headcount_receive(&roster->headcount, job);
}

static void free_entry(struct roster *roster, struct entry *entry) {
    move_to(entry, NULL);
    fair_share_remove(&roster->fair_share, &entry->contender);
    roster->outside_choices -= entry->lineup ? lineup_outside_count(entry->lineup) : entry->unfinished_count;
    headcount_leave(&roster->headcount, entry->job, entry->started);
    if (!entry->started) {
        prefixes_release(roster->prefixes, entry->ticket);
    }
    free(entry->scorecard.values);
    lineup_free(entry->lineup);
    pace_end(&entry->pace);
    choice_rules_free(entry->rules);
    job_free(entry->job);
    free(entry);
}

static void free_visited_entry(void *roster, const void *key, size_t size, void *entry) {
    (void)key;
    (void)size;
    free_entry(roster, entry);
}

void roster_free(struct roster *roster) {
    map_each(&roster->entries, free_visited_entry, roster);
    map_free(&roster->entries, NULL);
    free(roster->given_biases);
    free(roster);
}

void roster_withdraw(struct roster *roster, uint64_t ticket) {
    struct entry *entry = map_remove(&roster->entries, &ticket, sizeof ticket);
    if (entry) {
        free_entry(roster, entry);
    }
}

static void fail(struct roster *roster, const struct entry *entry, const struct error *error) {
    report_add_error(roster->news, entry->ticket, error);
    roster_withdraw(roster, entry->ticket);
}

static void balance(struct roster *roster, struct entry *entry) {
    roster->outside_choices -= lineup_balance(entry->lineup);
    if (!lineup_needs_balancing(entry->lineup)) {
        move_to(entry, NULL);
    }
}

static void balance_all(struct roster *roster) {
    for (struct entry *entry = TAILQ_FIRST(&roster->balanced), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        balance(roster, entry);
    }
}

static bool open_entry(void *context, struct contender *contender) {
    struct roster *roster = context;
    struct entry *entry = (struct entry *)contender;
    struct error error;
    entry->rules = choice_rules_new(entry->job, roster->model, roster->tokenizer);
    entry->rules->ration = &entry->pace.ration;
    entry->lineup = lineup_new(entry->rules, roster->scheduler, roster->model->limits.spans, entry, &error);
    if (!entry->lineup) {
        fail(roster, entry, &error);
        return false;
    }
    contender->lineup = entry->lineup;
    move_to(entry, &roster->balanced);
    balance(roster, entry);
    return true;
}

static void count_prompt(struct roster *roster, struct entry *entry, const struct sequence *sequence,
                         int prompt_tokens) {
    int cached_tokens = MIN(sequence->cached_tokens, prompt_tokens);
    entry->cached_tokens += cached_tokens;
    roster->headcount.stats.prompt_tokens += prompt_tokens;
    roster->headcount.stats.cached_tokens += cached_tokens;
}

static void note_start(struct roster *roster, const struct sequence *sequence) {
    struct entry *entry = sequence->owner;
    fair_share_note_planned(&roster->fair_share, &entry->contender);
    if (entry->started) {
        return;
    }
    entry->started = true;
    entry->started_ms = clock_unix_ms();
    headcount_start(&roster->headcount, entry->job);
    prefixes_release(roster->prefixes, entry->ticket);
    count_prompt(roster, entry, sequence, (int)entry->job->prompt.count);
}

struct plan *roster_plan(struct roster *roster, const struct speculation *speculation) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        while (!TAILQ_EMPTY(&roster->unopened[priority]) && scheduler_wants(roster->scheduler, priority)) {
            open_entry(roster, &TAILQ_FIRST(&roster->unopened[priority])->contender);
        }
    }
    balance_all(roster);
    fair_share_start_small_jobs(&roster->fair_share);
    pacing_ration(&roster->pacing, clock_monotonic_us());
    struct plan *plan = scheduler_plan(roster->scheduler, speculation);
    if (!plan && pacing_pardon(&roster->pacing)) {
        plan = scheduler_plan(roster->scheduler, speculation);
    }
    for (int i = 0; plan && i < plan->chunk_count; i++) {
        note_start(roster, plan->chunks[i].sequence);
    }
    return plan;
}

/* By the thread's own time, so that a busy machine puts no job in debt. */
static int64_t start_timing(const struct entry *entry) {
    return entry->job->shape.grammar ? clock_thread_us() : 0;
}

static void charge(struct roster *roster, struct entry *entry, int64_t started_us) {
    if (entry->job->shape.grammar) {
        pacing_charge(&roster->pacing, &entry->pace, clock_thread_us() - started_us);
    }
}

static struct sample_row sample_row_of(struct roster *roster, struct sequence *sequence) {
    int64_t started_us = start_timing(sequence->owner);
    struct sample_row row = choice_sample_row(choice_of(sequence));
    charge(roster, sequence->owner, started_us);
    return row;
}

void roster_sample_rows(struct roster *roster, const struct plan *plan, struct sample_row *rows) {
    /* The row of a choice that has ended is in the batch all the same, and greedy is cheapest. */
    const struct sample_row unwanted = {.sampling = PLAIN_SAMPLING};
    for (int i = 0; i < plan->draw_count; i++) {
        const struct draw *draw = &plan->draws[i];
        if (!draw->sequence) {
            rows[i] = unwanted;
        } else if (draw->given > 0) {
            rows[i] = prompt_logprobs_row(choice_of(draw->sequence), draw->given, &roster->given_biases[i]);
        } else {
            rows[i] = sample_row_of(roster, draw->sequence);
        }
        rows[i].logits_shift = draw->output - i;
    }
}

static void report_output(struct roster *roster, const struct entry *entry, struct output *output) {
    output->last = entry->unfinished_count == 0;
    output->cached_tokens = entry->cached_tokens;
    output->started_ms = entry->started_ms;
    report_add_output(roster->news, entry->ticket, output);
}

static void fail_draw(struct roster *roster, const struct draw *draw) {
    struct error error;
    if (draw->given == 0 && choice_has_no_token_left(choice_of(draw->sequence))) {
        error_set(
            &error, ERROR_INVALID_REQUEST,
            "no token could be drawn: allowed_token_ids, bad_words, min_tokens, the answer's format and "
            "the model's generation_config.json together forbid every token");
    } else {
        error_set(&error, ERROR_INTERNAL, "no token could be drawn: the model's logits are not numbers");
    }
    fail(roster, draw->sequence->owner, &error);
}

static void accept_given(struct roster *roster, struct sequence *sequence, struct sample_result result) {
    struct output output = prompt_logprobs_accept(choice_of(sequence), &result);
    report_output(roster, sequence->owner, &output);
}

static void accept_draw(struct roster *roster, struct sequence *sequence,
                        const struct sample_result *result) {
    struct entry *entry = sequence->owner;
    struct error error;
    int64_t started_us = start_timing(entry);
    struct output output = choice_accept(choice_of(sequence), result);
    charge(roster, entry, started_us);
    if (output.finish == FINISH_ERROR) {
        grammar_explain_overflow(&error);
        fail(roster, entry, &error);
        return;
    }
    if (output.finish == FINISH_LENGTH && entry->job->stopping.lacks_room) {
        error_set(&error, ERROR_MODEL_CHANGED,
                  "the answer began on a worker with more room, and has filled this one's %zu tokens "
                  "(--max-model-len, --kv-cache-mib)",
                  sequence->tokens.count);
        fail(roster, entry, &error);
        return;
    }
    bool finished = output.finish != FINISH_NONE;
    entry->unfinished_count -= finished;
    report_output(roster, entry, &output);
    roster->headcount.stats.output_tokens += output_has_token(&output);

    if (output.last) {
        roster_withdraw(roster, entry->ticket);
    } else if (finished) {
        lineup_end_choice(entry->lineup, output.choice);
    }
}

void roster_accept(struct roster *roster, const struct plan *plan, const struct sample_result *results) {
    for (int i = 0; i < plan->draw_count; i++) {
        const struct draw *draw = &plan->draws[i];
        if (!draw->sequence) {
            continue;
        }
        if (results[i].drawn.token < 0) {
            fail_draw(roster, draw);
        } else if (draw->given > 0) {
            accept_given(roster, draw->sequence, results[i]);
        } else {
            accept_draw(roster, draw->sequence, &results[i]);
        }
    }
}

static void accept_scores(struct roster *roster, struct sequence *sequence, const float *scores) {
    struct entry *entry = sequence->owner;
    int label_count = roster->model->score_count;
    struct error error;
    if (!scorecard_add(&entry->scorecard, choice_of(sequence), scores, label_count, &error)) {
        fail(roster, entry, &error);
        return;
    }
    int token_count = (int)sequence->tokens.count;
    count_prompt(roster, entry, sequence, token_count);
    int text = choice_of(sequence)->index;
    lineup_end_choice(entry->lineup, text);
    if (--entry->unfinished_count > 0) {
        report_add_scored_text(roster->news, entry->ticket, token_count, text,
                               &(struct scores){scores, 1, label_count});
        return;
    }
    struct output output = scorecard_output(&entry->scorecard, entry->job, label_count);
    report_output(roster, entry, &output);
    roster_withdraw(roster, entry->ticket);
}

void roster_accept_scores(struct roster *roster, const struct plan *plan, const float *scores) {
    for (const struct draw *draw = plan->draws; draw < plan->draws + plan->draw_count; draw++) {
        if (draw->sequence) {
            accept_scores(roster, draw->sequence, scores + draw->output * roster->model->score_count);
        }
    }
}

struct engine_stats roster_stats(const struct roster *roster) {
    struct scheduler_counts counts = scheduler_counts(roster->scheduler);
    struct engine_stats stats = roster->headcount.stats;
    stats.running_sequences = counts.running;
    stats.waiting_sequences = counts.waiting + roster->outside_choices;
    stats.preemptions = counts.preemptions;
    return stats;
}
