#include "engine/sequence_group.h"

#include "base/memory.h"

enum status {
    STATUS_OUTSIDE,
    STATUS_SCHEDULED,
    STATUS_FINISHED,
    STATUS_COUNT
};

struct member {
    enum status status;
    struct choice *choice; /* NULL until it is first needed, and once it has finished */
};

struct sequence_group {
    const struct choice_rules *rules;
    struct scheduler *scheduler;
    void *owner;
    int share;
    int counts[STATUS_COUNT];
    int member_count;
    struct member members[];
};

static void set_status(struct sequence_group *group, int index, enum status status) {
    group->counts[group->members[index].status]--;
    group->counts[status]++;
    group->members[index].status = status;
}

static struct choice *choice_at(struct sequence_group *group, int index) {
    struct member *member = &group->members[index];
    if (!member->choice) {
        member->choice = choice_new(group->rules, index);
        member->choice->sequence.owner = group->owner;
        const struct job *job = group->rules->job;
        member->choice->sequence.is_resumed = job->progress && job->progress[index].tokens.count > 0;
    }
    return member->choice;
}

void sequence_group_end_choice(struct sequence_group *group, int index) {
    struct member *member = &group->members[index];
    if (member->choice) {
        scheduler_remove(group->scheduler, &member->choice->sequence);
        choice_free(member->choice);
        member->choice = NULL;
    }
    set_status(group, index, STATUS_FINISHED);
}

void sequence_group_free(struct sequence_group *group) {
    for (int i = 0; group && i < group->member_count; i++) {
        sequence_group_end_choice(group, i);
    }
    free(group);
}

struct sequence_group *sequence_group_new(const struct choice_rules *rules, struct scheduler *scheduler,
                                          int spans, void *owner, struct error *error) {
    const struct job *job = rules->job;
    struct sequence_group *group = memory_new(1, sizeof *group + job->choice_count * sizeof *group->members);
    *group = (struct sequence_group){rules,
                                     scheduler,
                                     owner,
                                     .share = howmany(spans, 2),
                                     .counts[STATUS_OUTSIDE] = job->choice_count,
                                     .member_count = job->choice_count};
    /* All are replayed now, so that a job that cannot be continued fails before it sends anything. */
    for (int i = 0; job->progress && i < job->choice_count; i++) {
        const struct choice_progress *progress = &job->progress[i];
        if (progress->finished) {
            sequence_group_end_choice(group, i);
        } else if (progress->tokens.count > 0 &&
                   !choice_replay(choice_at(group, i), &progress->tokens, error)) {
            sequence_group_free(group);
            return NULL;
        }
    }
    return group;
}

static void admit(struct sequence_group *group, int count) {
    for (int i = 0; i < group->member_count && count > 0; i++) {
        if (group->members[i].status == STATUS_OUTSIDE) {
            struct sequence *sequence = &choice_at(group, i)->sequence;
            sequence->priority = group->rules->job->priority;
            scheduler_add(group->scheduler, sequence);
            set_status(group, i, STATUS_SCHEDULED);
            count--;
        }
    }
}

struct sequence *sequence_group_sequence(const struct sequence_group *group, int index,
                                         enum sequence_state state) {
    struct choice *choice = group->members[index].choice;
    bool matches = choice && choice->sequence.state == state && !sequence_is_complete(&choice->sequence) &&
                   choice->sequence.priority == group->rules->job->priority;
    return matches ? &choice->sequence : NULL;
}

int sequence_group_count(const struct sequence_group *group, enum sequence_state state) {
    int count = 0;
    for (int i = 0; i < group->member_count; i++) {
        count += sequence_group_sequence(group, i, state) != NULL;
    }
    return count;
}

/* How many more slots than its share the job takes. A choice whose last sample is in flight takes none. */
static int count_surplus(const struct sequence_group *group) {
    int count = group->counts[STATUS_SCHEDULED];
    for (int i = 0; i < group->member_count; i++) {
        const struct member *member = &group->members[i];
        count -= member->status == STATUS_SCHEDULED && sequence_is_complete(&member->choice->sequence);
    }
    return count - group->share;
}

/* Takes out up to `most` choices in this state, but leaves the job its share. Returns how many. */
static int suspend(struct sequence_group *group, enum sequence_state state, int most) {
    most = MIN(most, count_surplus(group));
    int count = 0;
    for (int i = group->member_count - 1; i >= 0 && count < most; i--) {
        struct sequence *sequence = sequence_group_sequence(group, i, state);
        if (sequence) {
            scheduler_suspend(group->scheduler, sequence);
            set_status(group, i, STATUS_OUTSIDE);
            count++;
        }
    }
    return count;
}

/* A running choice loses work when it goes, so only as many go as must: one for each slot that is lacking,
 * and one a step while blocks are. */
static void make_way(struct sequence_group *group, const struct demand *demand) {
    int lacking = MAX(-demand->free_slots, demand->stalled ? 1 : 0);
    lacking -= suspend(group, SEQUENCE_WAITING, group->member_count);
    suspend(group, SEQUENCE_RUNNING, lacking);
}

int sequence_group_balance(struct sequence_group *group) {
    int earlier_count = group->counts[STATUS_SCHEDULED];
    admit(group, -count_surplus(group));
    if (sequence_group_needs_balancing(group)) {
        struct demand demand = scheduler_demand(group->scheduler, group->rules->job->priority);
        if (demand.waiting > sequence_group_count(group, SEQUENCE_WAITING)) {
            make_way(group, &demand);
        } else {
            admit(group, demand.free_slots);
        }
    }
    return group->counts[STATUS_SCHEDULED] - earlier_count;
}

bool sequence_group_needs_balancing(const struct sequence_group *group) {
    return group->counts[STATUS_OUTSIDE] > 0 || group->counts[STATUS_SCHEDULED] > group->share;
}

int sequence_group_outside_count(const struct sequence_group *group) {
    return group->counts[STATUS_OUTSIDE];
}
