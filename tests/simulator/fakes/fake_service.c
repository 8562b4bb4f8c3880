#include "tests/simulator/fakes/fake_service.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "tests/simulator/checker.h"
#include "tests/simulator/fleet.h"
#include "tests/simulator/toy_model.h"
#include "tests/simulator/world/scenario.h"

static const int64_t OUT_OF_MEMORY_US = 800 * MS;
static const int64_t EVICTION_US = 2500 * MS;
static const char *const PROFILES[] = {"{\"template\":\"usual\"}", "{\"template\":\"other\"}"};

struct sequence_group {
    uint64_t handle;
    const struct client_job *job;
    struct job_callbacks callbacks;
    void *context;
    enum priority priority;
    int variant;
    uint64_t seed;
    bool is_accepted;
    int64_t started_ms; /* 0 until its first step */
    int64_t steps;
    int64_t last_turn;
    uint64_t states[MAX_JOB_CHOICES];
    int lengths[MAX_JOB_CHOICES];
};

struct service {
    int variant;
    struct sequence_group **groups; /* [count] by handle */
    size_t count;
    size_t capacity;
    uint64_t handles;
    int64_t turn;
    struct timer timer;
};

static size_t index_of(const struct service *service, uint64_t handle) {
    size_t index = 0;
    while (index < service->count && service->groups[index]->handle != handle) {
        index++;
    }
    return index;
}

static struct sequence_group *find(const struct service *service, uint64_t handle) {
    size_t index = index_of(service, handle);
    return index < service->count ? service->groups[index] : NULL;
}

void service_withdraw(struct service *service, uint64_t handle) {
    size_t index = index_of(service, handle);
    if (index < service->count) {
        struct sequence_group **slot = &service->groups[index];
        free(*slot);
        memmove(slot, slot + 1, (--service->count - index) * sizeof *slot);
    }
}

static void accept_job(struct service *service, struct sequence_group *group) {
    if (group->job->kind == JOB_REFUSED) {
        struct sequence_group ended = *group;
        service_withdraw(service, group->handle);
        struct error error;
        error_set(&error, ERROR_INVALID_REQUEST, "the service refuses it");
        ended.callbacks.on_error(ended.context, &error);
        return;
    }
    struct job_info info = {
        .prompt_tokens = 1,
        .prompt = {{1, group->variant & OTHER_PROFILE}},
        .choice_count = group->job->choice_count,
        .seed = (int64_t)group->seed,
        .stream = group->job->streams,
        .block_hashes = &info.prompt,
    };
    group->is_accepted = true;
    group->callbacks.on_accepted(group->context, &info);
}

static bool is_finished(const struct sequence_group *group) {
    bool finished = true;
    for (int choice = 0; choice < group->job->choice_count; choice++) {
        finished &= group->lengths[choice] == group->job->max_tokens;
    }
    return finished;
}

static void emit_token(struct service *service, struct sequence_group *group, int choice) {
    const struct client_job *job = group->job;
    if (job->kind == JOB_POISON && group->lengths[choice] == job->fatal_position) {
        fleet_die_of(job);
    }
    int32_t token = token_next(group->states[choice], group->variant);
    group->states[choice] = random_mix(group->states[choice], token);
    struct buffer text = {0};
    token_append_text(&text, token, job->is_big);
    struct output output = {
        .choice = choice,
        .token = {.token = token},
        .text = text.data,
        .text_length = text.length,
        .top_count = NO_LOGPROBS,
        .finish = ++group->lengths[choice] == job->max_tokens ? FINISH_LENGTH : FINISH_NONE,
        .stop_token = -1,
        .started_ms = group->started_ms,
    };
    output.last = is_finished(group);
    struct sequence_group called = *group;
    if (output.last) {
        service_withdraw(service, group->handle);
    }
    called.callbacks.on_output(called.context, &output);
    buffer_free(&text);
}

static void run_step(struct service *service, struct sequence_group *group) {
    const struct client_job *job = group->job;
    uint64_t handle = group->handle;
    group->started_ms = group->started_ms ? group->started_ms : clock_unix_ms();
    group->steps++;
    if (job->kind == JOB_OVERSIZED && group->steps * scenario.step_us > OUT_OF_MEMORY_US) {
        fleet_die_of(job);
    }
    if (job->kind == JOB_EVICTED && group->steps == EVICTION_US / scenario.step_us) {
        fleet_evict(job);
    }
    for (int choice = 0; choice < job->choice_count && (group = find(service, handle)); choice++) {
        if (group->lengths[choice] < job->max_tokens) {
            emit_token(service, group, choice);
        }
    }
}

/* A callback may change the list, so each group is looked for afresh. */
static struct sequence_group *next_in_turn(const struct service *service, uint64_t last_handle,
                                           bool accepted) {
    for (size_t i = 0; i < service->count && service->groups[i]->handle <= last_handle; i++) {
        struct sequence_group *group = service->groups[i];
        if (group->last_turn < service->turn && group->is_accepted == accepted) {
            group->last_turn = service->turn;
            return group;
        }
    }
    return NULL;
}

static void take_turn(void *argument) {
    struct service *service = argument;
    uint64_t last_handle = service->handles;
    struct sequence_group *group;
    service->turn++;
    for (int slot = 0; slot < scenario.slots && (group = next_in_turn(service, last_handle, true)); slot++) {
        run_step(service, group);
    }
    while ((group = next_in_turn(service, last_handle, false))) {
        accept_job(service, group);
    }
    if (service->count > 0) {
        timer_set(&service->timer, scenario.step_us);
    }
}

struct service *fake_service_new(int variant) {
    struct service *service = memory_new(1, sizeof *service);
    service->variant = variant;
    service->timer = (struct timer){.process = process_running(), .run = take_turn, .context = service};
    return service;
}

void service_free(struct service *service) {
    if (service->count > 0) {
        report_violation("%s was left in the engine", service->groups[0]->job->id);
    }
    timer_cancel(&service->timer);
    free(service->groups);
    free(service);
}

const char *service_profile(const struct service *service) {
    return PROFILES[(service->variant & OTHER_PROFILE) != 0];
}

static int variant_for(const struct service *service, const char *profile) {
    if (!profile || strcmp(profile, service_profile(service)) == 0) {
        return service->variant;
    }
    if (strcmp(profile, PROFILES[0]) != 0 && strcmp(profile, PROFILES[1]) != 0) {
        report_violation("a job is pinned to %s, which is no worker's profile", profile);
    }
    report_count(SEEN_PINNED_PROFILE, "%s", profile);
    return service->variant ^ OTHER_PROFILE;
}

static void replay(struct sequence_group *group, const struct submission *submission) {
    for (int choice = 0; choice < group->job->choice_count; choice++) {
        group->states[choice] = token_first_state(group->seed, choice);
        const struct tokens *tokens =
            choice < submission->progress_count ? &submission->progress[choice].tokens : &(struct tokens){0};
        for (size_t i = 0; i < tokens->count; i++) {
            group->states[choice] = random_mix(group->states[choice], tokens->ids[i]);
        }
        group->lengths[choice] = (int)tokens->count;
        bool finished = choice < submission->progress_count && submission->progress[choice].finished;
        if (finished != (group->lengths[choice] >= group->job->max_tokens)) {
            report_violation("%s was submitted with %zu tokens of choice %d, as %s", group->job->id,
                             tokens->count, choice, finished ? "finished" : "unfinished");
        }
    }
    if (is_finished(group)) {
        report_violation("%s was submitted with nothing left to do", group->job->id);
    }
}

uint64_t service_submit(struct service *service, const struct submission *submission,
                        const struct job_callbacks *callbacks, void *context) {
    const struct client_job *job = clients_find(submission->body->text, submission->body->length);
    if (!job || job->kind == JOB_MALFORMED || job->kind == JOB_MISADDRESSED) {
        report_violation("a job that was to be rejected was submitted");
    }
    struct sequence_group *group = memory_new(1, sizeof *group);
    *group = (struct sequence_group){
        .handle = ++service->handles,
        .job = job,
        .callbacks = *callbacks,
        .context = context,
        .priority = submission->priority,
        .variant = variant_for(service, submission->profile),
        .seed = submission->default_seed,
    };
    replay(group, submission);
    report_trace("submits %s with %d tokens, as variant %d", job->id, group->lengths[0], group->variant);
    checker_note_submission(job, group->seed, group->variant, group->lengths[0] > 0);
    if (service->count == 0) {
        timer_set(&service->timer, random_between(100, 3 * MS));
    }
    service->groups = memory_grow(service->groups, &service->capacity, service->count + 1, sizeof group);
    service->groups[service->count++] = group;
    return group->handle;
}

struct engine_stats service_stats(const struct service *service) {
    struct engine_stats stats = {0};
    for (size_t i = 0; i < service->count; i++) {
        const struct sequence_group *group = service->groups[i];
        stats.unstarted_jobs[group->priority] += group->started_ms == 0;
        stats.running_sequences += group->started_ms != 0;
    }
    return stats;
}
