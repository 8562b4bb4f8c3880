#include "engine/fair_share.h"

#include "base/memory.h"

enum {
    LONG_ANSWER_TOKENS = 256 /* max_tokens is most often a default, so a higher one says little */
};

void fair_share_init(struct fair_share *share) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        TAILQ_INIT(&share->entries[priority]);
    }
    share->plan_count = 1;
}

void fair_share_add(struct fair_share *share, struct share_entry *entry) {
    TAILQ_INSERT_TAIL(&share->entries[entry->job->priority], entry, link);
    share->wide_count += entry->job->choice_count > 1;
}

void fair_share_remove(struct fair_share *share, struct share_entry *entry) {
    TAILQ_REMOVE(&share->entries[entry->job->priority], entry, link);
    share->wide_count -= entry->job->choice_count > 1;
}

void fair_share_note_planned(const struct fair_share *share, struct share_entry *entry) {
    entry->latest_plan = share->plan_count;
}

/* Choices share the work of their prompt, unless each reports its log-probabilities. */
static int size_of(const struct share_entry *entry) {
    const struct job *job = entry->job;
    int tokens = job->stopping.max_tokens + (job_wants_prompt_logprobs(job) ? (int)job->prompt.count : 0);
    return job->choice_count * MIN(MAX(tokens, 1), LONG_ANSWER_TOKENS);
}

/* Only a job that is getting on makes way, so that endless small jobs starve none. A text for a pooling head
 * holds no slot between steps, hence the plan. */
static bool can_make_way(const struct fair_share *share, const struct share_entry *entry) {
    return entry->job->choice_count > 1 && (entry->running > 0 || entry->latest_plan == share->plan_count);
}

static bool makes_way_for(const struct fair_share *share, const struct share_entry *large,
                          const struct share_entry *small) {
    return can_make_way(share, large) && size_of(large) >= 2 * size_of(small);
}

/* Beside enough other work, a job with a few choices is just one of many. */
static bool is_crowded_out(const struct fair_share *share, const struct share_entry *small) {
    int wanted = 0;
    int others = 0;
    const struct share_entry *entry;
    TAILQ_FOREACH (entry, &share->entries[small->job->priority], link) {
        if (makes_way_for(share, entry, small)) {
            wanted += entry->job->choice_count;
        } else {
            others += entry->running;
        }
    }
    return others < MIN(wanted, howmany(share->spans, 2));
}

/* A larger job keeps as many sequences as the small one is about to have. */
static int count_surplus(const struct fair_share *share, const struct share_entry *large,
                         const struct share_entry *small) {
    return makes_way_for(share, large, small) ? large->running - (small->running + 1) : 0;
}

/* The last running choice before `*index`, which is moved to it. There is one. */
static struct sequence *previous_running(const struct share_entry *entry, int *index) {
    struct sequence *sequence = NULL;
    while (!sequence) {
        sequence = sequence_group_sequence(entry->group, --*index, SEQUENCE_RUNNING);
    }
    return sequence;
}

static int count_freeable_blocks(const struct fair_share *share, const struct share_entry *small) {
    int blocks = 0;
    const struct share_entry *large;
    TAILQ_FOREACH (large, &share->entries[small->job->priority], link) {
        int index = large->job->choice_count;
        for (int left = count_surplus(share, large, small); left > 0; left--) {
            blocks += scheduler_freeable_blocks(share->scheduler, previous_running(large, &index));
        }
    }
    return blocks;
}

/* False if no larger job has a sequence to spare. */
static bool preempt_for(struct fair_share *share, const struct share_entry *small) {
    struct share_entry *donor = NULL;
    struct share_entry *large;
    TAILQ_FOREACH (large, &share->entries[small->job->priority], link) {
        if (count_surplus(share, large, small) > 0 && (!donor || large->running >= donor->running)) {
            donor = large;
        }
    }
    if (donor) {
        int index = donor->job->choice_count;
        scheduler_preempt(share->scheduler, previous_running(donor, &index));
        donor->running--;
    }
    return donor != NULL;
}

/* A preempted choice may lose its work, so none goes unless that is enough. */
static bool start_sequence(struct fair_share *share, struct share_entry *small, struct sequence *sequence) {
    bool started = scheduler_start_early(share->scheduler, sequence);
    if (!started &&
        scheduler_lacking_blocks(share->scheduler, sequence) <= count_freeable_blocks(share, small)) {
        while (!started && preempt_for(share, small)) {
            started = scheduler_start_early(share->scheduler, sequence);
        }
    }
    small->running += started;
    return started;
}

static bool may_start(const struct fair_share *share, const struct share_entry *small) {
    return scheduler_has_rows(share->scheduler, small->job->priority) && is_crowded_out(share, small);
}

/* Returns whether none of the job's sequences is left waiting. */
static bool start_job(struct fair_share *share, struct share_entry *small) {
    if (!small->group && !may_start(share, small)) {
        return false;
    }
    if (!small->group && !share->open(share->context, small)) {
        return true;
    }
    for (int i = 0; i < small->job->choice_count; i++) {
        struct sequence *sequence = sequence_group_sequence(small->group, i, SEQUENCE_WAITING);
        if (sequence && (scheduler_is_deferred(share->scheduler, sequence) || !may_start(share, small) ||
                         !start_sequence(share, small, sequence))) {
            return false;
        }
    }
    return true;
}

/* A job that must wait is passed in turn only by one of half its size, which also bounds the tries. */
static void start_jobs(struct fair_share *share, struct share_entry_list *entries) {
    int largest = 0;
    struct share_entry *entry;
    TAILQ_FOREACH (entry, entries, link) {
        entry->running = entry->group ? sequence_group_count(entry->group, SEQUENCE_RUNNING) : 0;
        largest = can_make_way(share, entry) ? MAX(largest, size_of(entry)) : largest;
    }
    struct share_entry *next = NULL;
    for (entry = TAILQ_FIRST(entries); entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        int size = size_of(entry);
        if (2 * size <= largest && !start_job(share, entry)) {
            largest = size;
        }
    }
}

void fair_share_start_small_jobs(struct fair_share *share) {
    for (enum priority priority = 0; priority < PRIORITY_COUNT && share->wide_count > 0; priority++) {
        start_jobs(share, &share->entries[priority]);
    }
    share->plan_count++;
}
