/* Runs whole fleets from seeds: the real Kafka transport, over the models in world/ and the fakes in fakes/.
 *
 * The fakes stand in for functions that take no context, such as the clock's, so the simulator keeps its
 * state in statics. A child process runs each batch of seeds, and its end frees what crashed workers left. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/options.h"
#include "tests/simulator/run_seed.h"

enum {
    BATCH_SEEDS = 20,
    BATCH_LIMIT_S = 300,
    SEEDS_FOR_COVERAGE = 2000
};

struct settings {
    int seeds;
    int first;
    int failures;
    bool trace;
    struct option_list without;
    bool left_out[FAULT_COUNT];
};

/* Shared with the child. */
struct progress {
    int64_t seed;
    struct report report;
    int64_t totals[SIM_EVENT_COUNT];
};

static const struct option_spec SPECS[] = {
    {"seeds", OPTION_INTEGER, offsetof(struct settings, seeds), "N", "how many seeds to run", "1", 1, 1e9},
    {"first", OPTION_INTEGER, offsetof(struct settings, first), "SEED", "the first of them", "1", 0, 1e9},
    {"failures", OPTION_INTEGER, offsetof(struct settings, failures), "N", "stop after so many", "5", 1, 1e9},
    {"trace", OPTION_SWITCH, offsetof(struct settings, trace), NULL, "print every fault, record and commit"},
    {"without", OPTION_LIST, offsetof(struct settings, without), "FAULT", "leave out a fault, such as reset"},
};

/* Every hundredth seed is run twice, so that whatever would spoil a replay shows. */
static _Noreturn void run_batch(const struct settings *settings, struct progress *progress, int64_t end) {
    alarm(BATCH_LIMIT_S);
    for (; progress->seed < end; progress->seed++) {
        report_begin(&progress->report, settings->trace);
        run_seed(progress->seed, settings->left_out);
        uint64_t digest = progress->report.digest;
        if (progress->seed % 100 == 0) {
            report_begin(&progress->report, false);
            run_seed(progress->seed, settings->left_out);
        }
        if (progress->report.digest != digest) {
            report_violation("it ran differently the second time");
        }
        for (int i = 0; i < SIM_EVENT_COUNT; i++) {
            progress->totals[i] += progress->report.counts[i];
        }
    }
    _exit(0);
}

static int run_seeds(const struct settings *settings, struct progress *progress) {
    int64_t end = (int64_t)settings->first + settings->seeds;
    int failures = 0;
    for (progress->seed = settings->first; progress->seed < end && failures < settings->failures;) {
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            run_batch(settings, progress, MIN(progress->seed + BATCH_SEEDS, end));
        }
        int status = -1;
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
            const char *violation = progress->report.violation;
            const char *death = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the run was aborted";
            printf("seed %" PRId64 ": %s\n", progress->seed++, *violation ? violation : death);
            failures++;
        }
    }
    return failures;
}

static bool print_coverage(const struct settings *settings, const struct progress *progress) {
    bool covered = true;
    for (int i = 0; i < SIM_EVENT_COUNT; i++) {
        bool ends_line = i % 3 == 2 || i == SIM_EVENT_COUNT - 1;
        printf("%10" PRId64 " %-*s%s", progress->totals[i], ends_line ? 0 : 24, sim_event_name(i),
               ends_line ? "\n" : "");
        covered &= progress->totals[i] > 0;
    }
    if (!covered && settings->without.count == 0) {
        puts("Some of these never happened, so the simulator no longer tests them.");
        return false;
    }
    return true;
}

static bool find_left_out(struct settings *settings, struct error *error) {
    for (size_t i = 0; i < settings->without.count; i++) {
        int fault = 0;
        while (fault < FAULT_COUNT && strcmp(sim_event_name(fault), settings->without.items[i]) != 0) {
            fault++;
        }
        if (fault == FAULT_COUNT) {
            return error_set(error, ERROR_SETUP, "no fault is named %s", settings->without.items[i]);
        }
        settings->left_out[fault] = true;
    }
    return true;
}

static bool simulate(const struct settings *settings, const char *program) {
    struct progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int failures = run_seeds(settings, progress);
    if (failures > 0) {
        printf("%d of %" PRId64 " seeds failed. To see one: %s --trace --first SEED\n", failures,
               progress->seed - settings->first, program);
        return false;
    }
    if (settings->seeds >= SEEDS_FOR_COVERAGE && !print_coverage(settings, progress)) {
        return false;
    }
    printf("The promise held for %d seeds from %d.\n", settings->seeds, settings->first);
    return true;
}

int main(int count, char **words) {
    (void)count;
    struct settings settings = {0};
    struct option_table table = {"Options", SPECS, COUNT_OF(SPECS), &settings};
    struct program program = {.name = "simulator",
                              .usage = "[OPTION...]",
                              .summary = "Runs fleets of workers over a model of Kafka, with seeded faults.",
                              .tables = &table,
                              .table_count = 1};
    struct options options = {0};
    struct error error;
    enum options_result result = options_read(&options, &program, words + 1, &error);
    bool usable = result != OPTIONS_FAILED && find_left_out(&settings, &error);
    if (!usable) {
        fprintf(stderr, "simulator: %s\n", error.message);
    }
    bool passed = usable && (result != OPTIONS_RUN || simulate(&settings, words[0]));
    options_free(&options);
    return !passed;
}
