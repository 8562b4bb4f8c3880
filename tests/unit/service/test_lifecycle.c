#include "base/clock.h"
#include "service/lifecycle.h"
#include "tests/support/service_rig.h"

enum {
    HOUR_MS = 3600 * 1000
};

struct owner {
    struct lifecycle job;
    int64_t now_ms;
    int clock_reads;
    struct error error;
};

static void ignore_output(void *context, const struct output *output) {
    (void)context;
    (void)output;
}

static void keep_error(void *context, const struct error *error) {
    struct owner *owner = context;
    assert_int_equal(owner->job.handle, 0);
    owner->error = *error;
}

static int64_t read_clock(void *context) {
    struct owner *owner = context;
    owner->clock_reads++;
    return owner->now_ms;
}

static void start(struct rig *rig, struct owner *owner, struct deadline deadline) {
    char *text = job_text("{'token_ids': [1, 2], 'max_tokens': 4}");
    owner->job = (struct lifecycle){rig->service, .callbacks = {NULL, ignore_output, keep_error},
                                    .context = owner, .body = job_body_new(text, strlen(text))};
    lifecycle_set_deadline(&owner->job, rig->loop, deadline);
    lifecycle_start(&owner->job, PRIORITY_INTERACTIVE, 0);
}

static void expect_deadline(struct rig *rig, struct owner *owner) {
    while (owner->error.code == ERROR_NONE) {
        turn(rig);
    }
    assert_int_equal(owner->error.code, ERROR_DEADLINE_EXCEEDED);
    assert_string_equal(owner->error.message, "too late");
    wait_until_idle(rig);
    lifecycle_free(&owner->job);
}

static void a_job_is_stopped_at_its_deadline(void **state) {
    struct owner owner = {0};
    start(*state, &owner, (struct deadline){clock_monotonic_ms(), "too late"});
    expect_deadline(*state, &owner);
}

static void a_paused_job_ends_when_its_transports_clock_jumps_to_the_deadline(void **state) {
    struct owner owner = {0};
    start(*state, &owner, (struct deadline){HOUR_MS, "too late", read_clock});
    lifecycle_pause(&owner.job);
    while (owner.clock_reads < 2) {
        turn(*state);
    }
    assert_int_equal(owner.error.code, ERROR_NONE);
    owner.now_ms = HOUR_MS;
    expect_deadline(*state, &owner);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_job_is_stopped_at_its_deadline, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_paused_job_ends_when_its_transports_clock_jumps_to_the_deadline,
                                        set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
