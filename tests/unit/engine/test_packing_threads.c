/* The engine gives the runner time to pack, idle or not. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/memory.h"
#include "kernels/cpu/cpu.h"
#include "tests/support/engine_rig.h"
#include "tests/support/tiny_model.h"

enum {
    STEPS = 16 /* more than the model has matrices */
};

static void an_idle_engine_packs(void **state) {
    struct rig *rig = rig_start(*state, (struct rig_settings){.threads = 2, .packs_later = true});
    for (int tries = 0; tries < 4000 && tiny_model_is_mapped(*state); tries++) {
        usleep(10 * 1000);
    }
    assert_false(tiny_model_is_mapped(*state));
    rig_stop(rig);
}

static void an_engine_that_is_never_idle_packs_and_answers_the_same(void **state) {
    struct rig *eager = rig_start(*state, (struct rig_settings){0});
    const struct outcome *expected = rig_run(eager, rig_job(1, 20, 2 * STEPS));
    for (int threads = 1; threads <= 2; threads++) {
        struct rig *rig =
            rig_start(*state, (struct rig_settings){.threads = threads, .gated = true, .packs_later = true});
        struct outcome *outcome = rig_submit(rig, rig_job(1, 20, 2 * STEPS));
        rig_allow_steps(rig, STEPS);
        while (outcome->answers[0].tokens.count < STEPS) {
            rig_read_report(rig);
        }
        assert_false(tiny_model_is_mapped(*state));
        rig_open_gate(rig);
        assert_same_answers(rig_await(rig, outcome), expected);
        rig_stop(rig);
    }
    rig_stop(eager);
}

static char *weights_path;
static const struct backend_ops *real_ops;

static void change_the_file(void) {
    static time_t second;
    second++;
    utimensat(AT_FDCWD, weights_path, (struct timespec[]){{second}, {second}}, 0);
}

static bool never_finish(struct backend *backend, struct weight *matrix) {
    (void)backend;
    (void)matrix;
    return false;
}

static bool change_while_packing(struct backend *backend, struct weight *matrix) {
    change_the_file();
    return never_finish(backend, matrix);
}

static void change_in_a_step(struct backend *backend, const struct batch *batch, forward_pass *pass,
                             void *model) {
    change_the_file();
    real_ops->submit_forward(backend, batch, pass, model);
}

static void a_file_that_is_written_to_fails_the_engine_before_a_token_leaves(void **state) {
    weights_path = memory_format("%s/model.safetensors", (char *)*state);
    for (int has_job = 0; has_job <= 1; has_job++) {
        struct error error;
        struct backend *backend = cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error);
        real_ops = backend->ops;
        struct backend_ops ops = *real_ops;
        ops.pack_mapped = has_job ? never_finish : change_while_packing;
        ops.submit_forward = change_in_a_step;
        backend->ops = &ops;
        struct rig *rig = rig_start(*state, (struct rig_settings){.backend = backend, .packs_later = true});
        const struct outcome *outcome = has_job ? rig_submit(rig, rig_job(1, 20, STEPS)) : NULL;
        while (rig->failure.code == ERROR_NONE) {
            rig_read_report(rig);
        }
        assert_non_null(strstr(rig->failure.message, "was written to"));
        assert_true(!outcome || outcome->answers[0].tokens.count == 0);
        rig_stop(rig);
    }
    free(weights_path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_idle_engine_packs),
        cmocka_unit_test(an_engine_that_is_never_idle_packs_and_answers_the_same),
        cmocka_unit_test(a_file_that_is_written_to_fails_the_engine_before_a_token_leaves),
    };
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
