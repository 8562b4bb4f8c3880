/* The engine packs a model that was loaded with `packs_later`. */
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

static bool change_the_file(struct backend *backend, struct weight *matrix) {
    (void)backend;
    (void)matrix;
    utimensat(AT_FDCWD, weights_path, (struct timespec[]){{.tv_sec = 1}, {.tv_sec = 1}}, 0);
    return false;
}

static void a_file_that_is_written_to_fails_the_engine(void **state) {
    weights_path = memory_format("%s/model.safetensors", (char *)*state);
    struct error error;
    struct backend *backend = cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error);
    struct backend_ops ops = *backend->ops;
    ops.pack_borrowed = change_the_file;
    backend->ops = &ops;
    struct rig *rig = rig_start(*state, (struct rig_settings){.backend = backend, .packs_later = true});
    rig_read_report(rig);
    assert_non_null(strstr(rig->failure.message, "was written to"));
    rig_stop(rig);
    free(weights_path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_idle_engine_packs),
        cmocka_unit_test(an_engine_that_is_never_idle_packs_and_answers_the_same),
        cmocka_unit_test(a_file_that_is_written_to_fails_the_engine),
    };
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
