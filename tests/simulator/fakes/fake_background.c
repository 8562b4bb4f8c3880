#include "base/background.h"

#include <sys/queue.h>

#include "base/memory.h"
#include "tests/simulator/world/coroutine.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/timeline.h"

struct task {
    STAILQ_ENTRY(task) in_queue;
    void (*run)(void *task);
    void (*finish)(void *task, bool abandoned);
    void *argument;
};

STAILQ_HEAD(task_queue, task);

struct background {
    struct task_queue waiting; /* the first may have begun */
    struct task_queue finished;
    struct coroutine *coroutine;
    struct timer run_timer;
    struct timer finish_timer;
};

static void run_first(void *argument) {
    struct background *background = argument;
    struct task *task = STAILQ_FIRST(&background->waiting);
    if (!background->coroutine) {
        background->coroutine = coroutine_new(task->run, task->argument);
    }
    int64_t sleep_us = coroutine_resume(background->coroutine);
    if (sleep_us == COROUTINE_ENDED) {
        background->coroutine = NULL;
        STAILQ_REMOVE_HEAD(&background->waiting, in_queue);
        STAILQ_INSERT_TAIL(&background->finished, task, in_queue);
        timer_set(&background->finish_timer, random_between(10, 500));
    }
    if (!STAILQ_EMPTY(&background->waiting)) {
        timer_set(&background->run_timer, MAX(sleep_us, 0));
    }
}

static void finish_all(struct task_queue *queue, bool abandoned) {
    struct task *task;
    while ((task = STAILQ_FIRST(queue))) {
        STAILQ_REMOVE_HEAD(queue, in_queue);
        task->finish(task->argument, abandoned);
        free(task);
    }
}

static void on_finished(void *argument) {
    struct background *background = argument;
    finish_all(&background->finished, false);
}

struct background *background_new(struct event_base *loop, const char *name) {
    (void)loop;
    (void)name;
    struct background *background = memory_new(1, sizeof *background);
    struct process *process = process_running();
    STAILQ_INIT(&background->waiting);
    STAILQ_INIT(&background->finished);
    background->run_timer = (struct timer){.process = process, .run = run_first, .context = background};
    background->finish_timer = (struct timer){.process = process, .run = on_finished, .context = background};
    return background;
}

void background_submit(struct background *background, void (*run)(void *task),
                       void (*finish)(void *task, bool abandoned), void *task) {
    if (STAILQ_EMPTY(&background->waiting)) {
        timer_set(&background->run_timer, random_between(10, 500));
    }
    struct task *queued =
        memory_copy(&(struct task){.run = run, .finish = finish, .argument = task}, sizeof *queued);
    STAILQ_INSERT_TAIL(&background->waiting, queued, in_queue);
}

/* Time stands still while it waits for the running task. */
void background_free(struct background *background) {
    while (background->coroutine) {
        run_first(background);
    }
    finish_all(&background->finished, true);
    finish_all(&background->waiting, true);
    timer_cancel(&background->run_timer);
    timer_cancel(&background->finish_timer);
    free(background);
}
