#include "kernels/cpu/threads.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "kernels/cpu/float_mode.h"

enum {
    APART_BYTES = 128,      /* processors fetch cache lines two at a time */
    SPINS_PER_ROUND = 512,  /* about 10 microseconds */
    WORKER_AWAKE_US = 1000, /* longer than the gap between steps */
    CALLER_AWAKE_US = 300,  /* longer than an item takes on a thread that has its core */
    CALLER_NAP_US = 30,
    NO_ITEM = -1
};

struct thread_slot {
    /* The unclaimed items of its range: the first in the low half, and the end in the high half. */
    _Atomic uint64_t range;
    /* The loop. Only a thread that has claimed an item may read these: the loop cannot end without it. */
    item_function *function;
    const void *task;
    char gap[APART_BYTES];
    struct threads *threads;
    pthread_t thread;
};

struct threads {
    struct thread_slot *slots;
    int count;
    atomic_bool closing;
    atomic_int sleepers;
    sem_t wakeups;
    const struct idle_task *_Atomic idle_task;
    char gap[APART_BYTES];
    atomic_int items_done; /* by workers, in this loop */
    char end_gap[APART_BYTES];
};

struct spin_timer {
    int spins;
    int64_t since_us;
};

static uint64_t range_of(int first, int end) {
    return (uint64_t)end << 32 | (uint32_t)first;
}

static bool is_empty(uint64_t range) {
    return (uint32_t)range == range >> 32;
}

static int claim(struct thread_slot *slot, bool from_end) {
    uint64_t range = atomic_load_explicit(&slot->range, memory_order_relaxed);
    while (!is_empty(range)) {
        int first = (int)(uint32_t)range;
        int end = (int)(range >> 32);
        uint64_t rest = from_end ? range_of(first, end - 1) : range_of(first + 1, end);
        if (atomic_compare_exchange_weak(&slot->range, &range, rest)) {
            return from_end ? end - 1 : first;
        }
    }
    return NO_ITEM;
}

/* Returns how many items it did. */
static int work(struct threads *threads, int thread) {
    int done = 0;
    for (int i = 0; i < threads->count; i++) {
        struct thread_slot *owner = &threads->slots[(thread + i) % threads->count];
        for (int item; (item = claim(owner, i > 0)) != NO_ITEM; done++) {
            owner->function(owner->task, item, thread);
        }
    }
    return done;
}

/* Waits a moment. Returns how long the wait has lasted at the end of each round, and otherwise 0. */
static int64_t spin(struct spin_timer *timer) {
#ifdef __x86_64__
    _mm_pause();
#else
    /* Most Arm cores do nothing for `yield`. This takes about as long as a pause. */
    __asm__ volatile("isb");
#endif
    if (++timer->spins < SPINS_PER_ROUND) {
        return 0;
    }
    timer->spins = 0;
    int64_t now_us = clock_monotonic_us();
    if (timer->since_us == 0) {
        timer->since_us = now_us - 1;
    }
    return now_us - timer->since_us;
}

static bool do_idle_task(const struct thread_slot *slot) {
    const struct idle_task *idle_task = slot->threads->idle_task;
    return idle_task && slot == &slot->threads->slots[1] && idle_task->do_piece(idle_task->context);
}

/* A worker offers its core to others while it holds no item, which is when losing it costs least. One that
 * falls asleep just as a loop starts misses it, and the others do its share. */
static void wait_for_items(struct thread_slot *slot) {
    struct threads *threads = slot->threads;
    struct spin_timer timer = {0};
    while (is_empty(atomic_load_explicit(&slot->range, memory_order_acquire)) && !threads->closing) {
        int64_t waited_us = spin(&timer);
        if (waited_us > WORKER_AWAKE_US && !do_idle_task(slot)) {
            threads->sleepers++;
            sem_wait(&threads->wakeups);
            timer = (struct spin_timer){0};
        } else if (waited_us > 0) {
            sched_yield();
        }
    }
}

/* The caller never yields, which on a busy machine would cost it milliseconds for every loop. It naps once
 * a worker seems to have lost its core, so that the worker can have this one. */
static void wait_for_workers(struct threads *threads, int item_count) {
    struct spin_timer timer = {0};
    while (threads->items_done != item_count) {
        if (spin(&timer) > CALLER_AWAKE_US) {
            usleep(CALLER_NAP_US);
        }
    }
}

static void *run_worker(void *argument) {
    struct thread_slot *slot = argument;
    struct threads *threads = slot->threads;
    float_mode_enter();
    for (wait_for_items(slot); !threads->closing; wait_for_items(slot)) {
        threads->items_done += work(threads, (int)(slot - threads->slots));
    }
    return NULL;
}

static void wake(struct threads *threads, int count) {
    for (int i = 0; i < count; i++) {
        sem_post(&threads->wakeups);
    }
}

void threads_run(struct threads *threads, item_function *function, const void *task, int item_count) {
    int sharers = MIN(threads->count, item_count);
    if (sharers <= 1) {
        for (int item = 0; item < item_count; item++) {
            function(task, item, 0);
        }
        return;
    }
    atomic_store_explicit(&threads->items_done, 0, memory_order_relaxed);
    for (int i = 0; i < sharers; i++) {
        struct thread_slot *slot = &threads->slots[i];
        int first = (int)(((int64_t)item_count * i + sharers - 1) / sharers);
        int end = (int)(((int64_t)item_count * (i + 1) + sharers - 1) / sharers);
        slot->function = function;
        slot->task = task;
        atomic_store_explicit(&slot->range, range_of(first, end), memory_order_release);
    }
    if (threads->sleepers > 0) {
        wake(threads, atomic_exchange(&threads->sleepers, 0));
    }
    wait_for_workers(threads, item_count - work(threads, 0));
}

struct threads *threads_new(int count, struct error *error) {
    struct threads *threads = memory_new(1, sizeof *threads);
    threads->slots = memory_new(count, sizeof *threads->slots);
    sem_init(&threads->wakeups, 0, 0);
    for (threads->count = 1; threads->count < count; threads->count++) {
        struct thread_slot *slot = &threads->slots[threads->count];
        slot->threads = threads;
        int failure = thread_try_start(&slot->thread, "compute", run_worker, slot);
        if (failure) {
            error_set(error, ERROR_SETUP, "cannot start %d threads: %s; lower --threads", count,
                      strerror(failure));
            threads_free(threads);
            return NULL;
        }
    }
    return threads;
}

void threads_free(struct threads *threads) {
    threads->closing = true;
    wake(threads, threads->count);
    for (int i = 1; i < threads->count; i++) {
        pthread_join(threads->slots[i].thread, NULL);
    }
    sem_destroy(&threads->wakeups);
    free(threads->slots);
    free(threads);
}

void threads_set_idle_task(struct threads *threads, const struct idle_task *idle_task) {
    threads->idle_task = idle_task;
}

int threads_count(const struct threads *threads) {
    return threads->count;
}
