#include "engine/lineup.h"

#include "base/memory.h"

enum standing {
    STANDING_OUTSIDE,
    STANDING_SCHEDULED,
    STANDING_FINISHED,
    STANDING_COUNT
};

struct member {
    enum standing standing;
    struct choice *choice; /* NULL until it is first needed, and once it has finished */
};

struct lineup {
    const struct choice_rules *rules;
    struct scheduler *scheduler;
    void *owner;
    int share;
    int counts[STANDING_COUNT];
    int member_count;
    struct member members[];
};

static void set_standing(struct lineup *lineup, int index, enum standing standing) {
    lineup->counts[lineup->members[index].standing]--;
    lineup->counts[standing]++;
    lineup->members[index].standing = standing;
}

static struct choice *choice_at(struct lineup *lineup, int index) {
    struct member *member = &lineup->members[index];
    if (!member->choice) {
        member->choice = choice_new(lineup->rules, index);
        member->choice->sequence.owner = lineup->owner;
        const struct job *job = lineup->rules->job;
        member->choice->sequence.is_resumed = job->progress && job->progress[index].tokens.count > 0;
    }
    return member->choice;
}

void lineup_end_choice(struct lineup *lineup, int index) {
    struct member *member = &lineup->members[index];
    if (member->choice) {
        scheduler_remove(lineup->scheduler, &member->choice->sequence);
        choice_free(member->choice);
        member->choice = NULL;
    }
    set_standing(lineup, index, STANDING_FINISHED);
}

void lineup_free(struct lineup *lineup) {
    for (int i = 0; lineup && i < lineup->member_count; i++) {
        lineup_end_choice(lineup, i);
    }
    free(lineup);
}

struct lineup *lineup_new(const struct choice_rules *rules, struct scheduler *scheduler, int spans,
                          void *owner, struct error *error) {
    const struct job *job = rules->job;
    struct lineup *lineup = memory_new(1, sizeof *lineup + job->choice_count * sizeof *lineup->members);
    *lineup = (struct lineup){rules,
                              scheduler,
                              owner,
                              .share = howmany(spans, 2),
                              .counts[STANDING_OUTSIDE] = job->choice_count,
                              .member_count = job->choice_count};
    /* All are replayed now, so that a job that cannot be continued fails before it sends anything. */
    for (int i = 0; job->progress && i < job->choice_count; i++) {
        const struct choice_progress *progress = &job->progress[i];
        if (progress->finished) {
            lineup_end_choice(lineup, i);
        } else if (progress->tokens.count > 0 &&
                   !choice_replay(choice_at(lineup, i), &progress->tokens, error)) {
            lineup_free(lineup);
            return NULL;
        }
    }
    return lineup;
}

static void admit(struct lineup *lineup, int count) {
    for (int i = 0; i < lineup->member_count && count > 0; i++) {
        if (lineup->members[i].standing == STANDING_OUTSIDE) {
            struct sequence *sequence = &choice_at(lineup, i)->sequence;
            sequence->priority = lineup->rules->job->priority;
            scheduler_add(lineup->scheduler, sequence);
            set_standing(lineup, i, STANDING_SCHEDULED);
            count--;
        }
    }
}

struct sequence *lineup_sequence(const struct lineup *lineup, int index, enum sequence_state state) {
    struct choice *choice = lineup->members[index].choice;
    bool matches = choice && choice->sequence.state == state && !sequence_is_complete(&choice->sequence) &&
                   choice->sequence.priority == lineup->rules->job->priority;
    return matches ? &choice->sequence : NULL;
}

int lineup_count(const struct lineup *lineup, enum sequence_state state) {
    int count = 0;
    for (int i = 0; i < lineup->member_count; i++) {
        count += lineup_sequence(lineup, i, state) != NULL;
    }
    return count;
}

/* How many more places than its share the job takes. A choice whose last draw is in flight takes none. */
static int count_surplus(const struct lineup *lineup) {
    int count = lineup->counts[STANDING_SCHEDULED];
    for (int i = 0; i < lineup->member_count; i++) {
        const struct member *member = &lineup->members[i];
        count -= member->standing == STANDING_SCHEDULED && sequence_is_complete(&member->choice->sequence);
    }
    return count - lineup->share;
}

/* Takes out up to `most` choices in this state, but leaves the job its share. Returns how many. */
static int suspend(struct lineup *lineup, enum sequence_state state, int most) {
    most = MIN(most, count_surplus(lineup));
    int count = 0;
    for (int i = lineup->member_count - 1; i >= 0 && count < most; i--) {
        struct sequence *sequence = lineup_sequence(lineup, i, state);
        if (sequence) {
            scheduler_suspend(lineup->scheduler, sequence);
            set_standing(lineup, i, STANDING_OUTSIDE);
            count++;
        }
    }
    return count;
}

/* A running choice loses work when it goes, so only as many go as must: one for each place that is lacking,
 * and one a step while blocks are. */
static void make_way(struct lineup *lineup, const struct demand *demand) {
    int lacking = MAX(-demand->free_slots, demand->stalled ? 1 : 0);
    lacking -= suspend(lineup, SEQUENCE_WAITING, lineup->member_count);
    suspend(lineup, SEQUENCE_RUNNING, lacking);
}

int lineup_balance(struct lineup *lineup) {
    int earlier_count = lineup->counts[STANDING_SCHEDULED];
    admit(lineup, -count_surplus(lineup));
    if (lineup_needs_balancing(lineup)) {
        struct demand demand = scheduler_demand(lineup->scheduler, lineup->rules->job->priority);
        if (demand.waiting > lineup_count(lineup, SEQUENCE_WAITING)) {
            make_way(lineup, &demand);
        } else {
            admit(lineup, demand.free_slots);
        }
    }
    return lineup->counts[STANDING_SCHEDULED] - earlier_count;
}

bool lineup_needs_balancing(const struct lineup *lineup) {
    return lineup->counts[STANDING_OUTSIDE] > 0 || lineup->counts[STANDING_SCHEDULED] > lineup->share;
}

int lineup_outside_count(const struct lineup *lineup) {
    return lineup->counts[STANDING_OUTSIDE];
}
