#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/memory.h"
#include "kernels/cpu/threads.h"
#include "tests/support/backend_rig.h"
#include "tests/support/cpu_subject.h"

enum {
    THREADS = 4,
    MOST_ITEMS = 37
};

/* Plain memory, so that the sanitizer sees any item or thread number that two threads have at once. */
struct tally {
    int by_item[MOST_ITEMS];
    int by_thread[THREADS];
    int amount;
};

static void add(const void *task, int item, int thread) {
    struct tally *tally = (struct tally *)task;
    tally->by_item[item] += tally->amount;
    tally->by_thread[thread]++;
}

static void every_item_runs_once(void **state) {
    (void)state;
    struct error error;
    struct threads *threads = threads_new(THREADS, &error);
    for (int loop = 1; loop <= 5000; loop++) {
        struct tally tally = {.amount = loop};
        int count = loop % (MOST_ITEMS + 1);
        threads_run(threads, add, &tally, count);
        for (int item = 0; item < MOST_ITEMS; item++) {
            assert_int_equal(tally.by_item[item], item < count ? loop : 0);
        }
    }
    threads_free(threads);
}

struct hold_up {
    atomic_int done;
    atomic_bool worker_came;
};

/* A worker stays in its first item until all the others are done. */
static void stall_worker(const void *task, int item, int thread) {
    (void)item;
    struct hold_up *hold_up = (struct hold_up *)task;
    if (thread != 0) {
        hold_up->worker_came = true;
        while (hold_up->done < MOST_ITEMS - 1) {
            sched_yield();
        }
    }
    hold_up->done++;
    sched_yield();
}

/* Each round first leaves the worker long enough to fall asleep. */
static void a_worker_wakes_and_if_it_stalls_holds_up_one_item(void **state) {
    (void)state;
    struct error error;
    struct threads *threads = threads_new(2, &error);
    for (int round = 0; round < 3; round++) {
        usleep(5000);
        struct hold_up hold_up = {0};
        while (!hold_up.worker_came) {
            hold_up.done = 0;
            threads_run(threads, stall_worker, &hold_up, MOST_ITEMS);
            assert_int_equal(hold_up.done, MOST_ITEMS);
        }
    }
    threads_free(threads);
}

struct pile {
    int pieces; /* plain, so that the sanitizer sees two threads at it */
    atomic_bool is_gone;
};

static bool take_piece(void *context) {
    struct pile *pile = context;
    pile->pieces -= pile->pieces > 0;
    pile->is_gone = pile->pieces == 0;
    return pile->pieces > 0;
}

static void an_idle_worker_finishes_the_idle_task(void **state) {
    (void)state;
    struct error error;
    struct threads *threads = threads_new(THREADS, &error);
    struct pile pile = {.pieces = 20};
    const struct idle_task idle_task = {take_piece, &pile};
    threads_set_idle_task(threads, &idle_task);
    for (int tries = 0; tries < 2000 && !pile.is_gone; tries++) {
        threads_run(threads, add, &(struct tally){0}, MOST_ITEMS);
        usleep(10 * 1000);
    }
    threads_free(threads);
    assert_true(pile.is_gone);
}

static void operations_have_the_same_bits_on_any_number_of_threads(void **state) {
    (void)state;
    uint64_t (*const checks[])(const struct subject *) = {
        check_matmuls,        check_quantized_matmuls, check_adapters, check_experts,
        check_row_operations, check_attention,         check_sampler};
    struct cpu_settings few = {.threads = 2};
    struct cpu_settings many = {.threads = 7};
    struct subject on_few = cpu_subject(&few);
    struct subject on_many = cpu_subject(&many);
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        assert_int_equal(checks[i](&on_few), checks[i](&on_many));
    }
}

static void *make_backend(void *settings) {
    struct error error;
    return cpu_backend_new(settings, &error);
}

static struct backend *make_on_another_thread(const void *settings, struct error *error) {
    (void)error;
    pthread_t thread;
    void *backend = NULL;
    assert_int_equal(pthread_create(&thread, NULL, make_backend, (void *)settings), 0);
    pthread_join(thread, &backend);
    assert_non_null(backend);
    return backend;
}

static void a_back_end_runs_on_a_thread_that_did_not_make_it(void **state) {
    (void)state;
    struct cpu_settings settings = {.threads = 2};
    struct subject made_here = cpu_subject(&settings);
    struct subject made_elsewhere = {make_on_another_thread, &settings};
    assert_int_equal(check_experts(&made_elsewhere), check_experts(&made_here));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_runs_once),
        cmocka_unit_test(a_worker_wakes_and_if_it_stalls_holds_up_one_item),
        cmocka_unit_test(an_idle_worker_finishes_the_idle_task),
        cmocka_unit_test(operations_have_the_same_bits_on_any_number_of_threads),
        cmocka_unit_test(a_back_end_runs_on_a_thread_that_did_not_make_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
