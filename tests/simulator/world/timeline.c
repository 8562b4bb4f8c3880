#include "tests/simulator/world/timeline.h"

#include <setjmp.h>

#include "base/memory.h"
#include "tests/simulator/world/coroutine.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/report.h"

struct single_timer {
    struct timer timer;
    void (*run)(void *);
    void *context;
};

static struct {
    struct timer **heap; /* from index 1 */
    size_t count;
    size_t capacity;
    uint64_t timers_set;
    int64_t now_us;
    struct process *running;
    jmp_buf on_exit;
} timeline;

void timeline_reset(void) {
    timeline.count = 0;
    timeline.now_us = START_US;
    timeline.running = NULL;
    coroutines_reset();
}

int64_t now_us(void) {
    return timeline.now_us;
}

static bool is_before(const struct timer *left, const struct timer *right) {
    return left->due_us != right->due_us ? left->due_us < right->due_us : left->order < right->order;
}

static void put(struct timer *timer, size_t slot) {
    timeline.heap[slot] = timer;
    timer->slot = slot;
}

static void sift(struct timer *timer, size_t slot) {
    struct timer **heap = timeline.heap;
    for (; slot > 1 && is_before(timer, heap[slot / 2]); slot /= 2) {
        put(heap[slot / 2], slot);
    }
    for (size_t child = 2 * slot; child <= timeline.count; child = 2 * slot) {
        child += child < timeline.count && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], timer)) {
            break;
        }
        put(heap[child], slot);
        slot = child;
    }
    put(timer, slot);
}

void timer_set(struct timer *timer, int64_t delay_us) {
    int64_t due_us = timeline.now_us + delay_us;
    if (timer->slot != 0 && timer->due_us <= due_us) {
        return;
    }
    timer->due_us = due_us;
    timer->order = timeline.timers_set++;
    timeline.heap = memory_grow(timeline.heap, &timeline.capacity, timeline.count + 2, sizeof timer);
    sift(timer, timer->slot != 0 ? timer->slot : ++timeline.count);
}

void timer_cancel(struct timer *timer) {
    if (timer->slot == 0) {
        return;
    }
    struct timer *last = timeline.heap[timeline.count--];
    if (last != timer) {
        sift(last, timer->slot);
    }
    timer->slot = 0;
}

static void run_single(void *argument) {
    struct single_timer single = *(struct single_timer *)argument;
    free(argument);
    single.run(single.context);
}

void timeline_after(int64_t delay_us, struct process *process, void (*run)(void *), void *context) {
    struct single_timer *single = memory_new(1, sizeof *single);
    *single = (struct single_timer){{.process = process, .run = run_single, .context = single}, run, context};
    timer_set(&single->timer, delay_us);
}

void timeline_step(void) {
    struct timer *timer = timeline.heap[1];
    timer_cancel(timer);
    timeline.now_us = timer->due_us;
    const struct process *process = timer->process;
    if (process && process->dead) {
        return;
    }
    if (process && process->wakes_us > timeline.now_us) {
        /* Its threads wake in any order. */
        timer_set(timer, process->wakes_us - timeline.now_us + random_between(0, 5 * MS));
        return;
    }
    timeline.running = timer->process;
    if (setjmp(timeline.on_exit) == 0) {
        timer->run(timer->context);
    }
    timeline.running = NULL;
}

struct process *process_running(void) {
    return timeline.running;
}

void process_exit(void) {
    timeline.running->dead = true;
    if (coroutine_is_running()) {
        coroutine_sleep(0); /* its timer is dead too */
    }
    longjmp(timeline.on_exit, 1);
}

/* A frozen process finishes its callback, which comes to the same: what it sends leaves when it wakes. */
void process_fault_point(void) {
    struct process *process = timeline.running;
    if (process->calls_left == 0 || --process->calls_left > 0) {
        return;
    }
    if (process->interruption == INTERRUPT_CRASH) {
        report_count(FAULT_CRASH_AT_CALL, "%s", process->name);
        process_exit();
    }
    report_count(FAULT_FREEZE_AT_CALL, "%s, for %d ms", process->name, (int)(process->freeze_us / MS));
    process->wakes_us = timeline.now_us + process->freeze_us;
}
