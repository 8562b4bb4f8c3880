/* A service over a tiny model, on a loop of its own, and listeners that keep what their jobs give. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/job_text.h"
#include "tests/support/served_model.h"

enum {
    POOL_BLOCKS = 12,
    GIVE_UP_MS = 60000,
    MAX_TEST_CHOICES = 2,
};

struct rig {
    struct served_model served;
    struct event_base *loop;
    struct watch *give_up;
    struct service *service;
    struct backend_ops ops; /* the back end's, for a test to change before its first job */
    int accepted_count;
    size_t event_count;
    int failure_count;
    struct error failure;
};

/* One job's listener. */
struct reader {
    struct rig *rig;
    enum priority priority;
    const char *profile;
    int64_t waited_ms;
    uint64_t handle;
    int accepted_place; /* from 1 */
    struct job_info info;
    struct choice_progress choices[MAX_TEST_CHOICES];
    int output_count;
    bool ended;
    struct error error;

    /* After this many outputs, or on acceptance for 0, it withdraws `victim`. */
    int withdraw_after;
    struct reader *victim;
};

static inline void withdraw(struct reader *reader) {
    service_withdraw(reader->rig->service, reader->handle);
    reader->ended = true;
}

static inline void withdraw_if_due(struct reader *reader) {
    if (reader->victim && reader->output_count == reader->withdraw_after) {
        withdraw(reader->victim);
    }
}

static inline void on_accepted(void *context, const struct job_info *info) {
    struct reader *reader = context;
    assert_false(reader->ended);
    reader->accepted_place = ++reader->rig->accepted_count;
    reader->info = *info;
    withdraw_if_due(reader);
}

static inline void on_output(void *context, const struct output *output) {
    struct reader *reader = context;
    assert_true(reader->accepted_place > 0 && !reader->ended);
    tokens_push(&reader->choices[output->choice].tokens, output->token.token);
    reader->choices[output->choice].finished = output->finish != FINISH_NONE;
    reader->output_count++;
    reader->ended = output->last;
    withdraw_if_due(reader);
}

static inline void on_error(void *context, const struct error *error) {
    struct reader *reader = context;
    assert_false(reader->ended);
    reader->error = *error;
    withdraw(reader);
}

static inline void on_cache_events(void *context, const struct cache_event *events, size_t count) {
    (void)events;
    ((struct rig *)context)->event_count += count;
}

static inline void on_failure(void *context, const struct error *error) {
    struct rig *rig = context;
    rig->failure = *error;
    rig->failure_count++;
}

/* With whatever the test has changed in the rig's settings. */
static inline void restart(struct rig *rig) {
    struct error error;
    service_free(rig->service);
    rig->service = service_new(rig->loop, &rig->served.settings, &error);
    assert_non_null(rig->service);
}

static inline void give_up(void *context) {
    (void)context;
    fail_msg("the service never did what the test waits for");
}

static inline int set_up(void **state) {
    struct rig *rig = memory_new(1, sizeof *rig);
    served_model_open(&rig->served, tiny_model_write(&(struct tiny_model){.seed = 1}), POOL_BLOCKS);
    rig->ops = *rig->served.backend->ops;
    rig->served.backend->ops = &rig->ops;
    rig->loop = event_base_new();
    rig->give_up = watch_interval(rig->loop, GIVE_UP_MS, give_up, NULL);

    struct service_settings *settings = &rig->served.settings;
    settings->context = rig;
    settings->on_cache_events = on_cache_events;
    settings->on_failure = on_failure;
    restart(rig);
    *state = rig;
    return 0;
}

static inline int tear_down(void **state) {
    struct rig *rig = *state;
    service_free(rig->service);
    watch_free(rig->give_up);
    event_base_free(rig->loop);
    served_model_close(&rig->served);
    free(rig);
    return 0;
}

/* Continues from whatever the reader has. */
static inline void submit(struct rig *rig, struct reader *reader, const char *job) {
    static const struct job_callbacks listener = {on_accepted, on_output, on_error};
    char *text = job_text(job);
    const struct submission submission = {
        .body = job_body_new(text, strlen(text)),
        .default_seed = 7,
        .priority = reader->priority,
        .profile = reader->profile,
        .waited_ms = reader->waited_ms,
        .progress = reader->choices,
        .progress_count = reader->output_count > 0 ? MAX_TEST_CHOICES : 0,
    };
    reader->rig = rig;
    reader->ended = false;
    reader->handle = service_submit(rig->service, &submission, &listener, reader);
    assert_int_not_equal(reader->handle, 0);
    job_body_free(submission.body);
}

static inline void turn(struct rig *rig) {
    event_base_loop(rig->loop, EVLOOP_ONCE);
}

static inline void wait_for(struct reader *reader) {
    while (!reader->ended) {
        turn(reader->rig);
    }
}

static inline void wait_until_idle(struct rig *rig) {
    struct engine_stats stats = service_stats(rig->service);
    while (engine_stats_unstarted(&stats) + stats.running_sequences + stats.waiting_sequences +
               stats.active_blocks !=
           0) {
        turn(rig);
        stats = service_stats(rig->service);
    }
}

static inline void reader_free(struct reader *reader) {
    for (int i = 0; i < MAX_TEST_CHOICES; i++) {
        tokens_free(&reader->choices[i].tokens);
    }
}

static inline void assert_same_answer(const struct reader *left, const struct reader *right) {
    for (int i = 0; i < MAX_TEST_CHOICES; i++) {
        const struct tokens *tokens = &left->choices[i].tokens;
        assert_int_equal(tokens->count, right->choices[i].tokens.count);
        assert_memory_equal(tokens->ids, right->choices[i].tokens.ids, tokens->count * sizeof *tokens->ids);
    }
}
