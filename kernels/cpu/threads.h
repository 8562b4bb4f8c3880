/* A pool of threads for loops that last microseconds.
 *
 * Each thread starts on its own range of a loop, in order, so that it can prefetch; when done, it takes
 * items from the ends of the others'. A loop ends when its items are done, not when every thread has come
 * by, so a thread that has lost its core holds up at most the item that it is in. */
#pragma once

#include "base/error.h"

struct threads;

/* `thread` is under threads_count, and no two calls have the same one at once. */
typedef void item_function(const void *task, int item, int thread);

/* Work for when there are no loops. */
struct idle_task {
    bool (*do_piece)(void *context); /* false if none was left */
    void *context;
};

/* `count` includes the caller. The others run with float_mode_enter. */
struct threads *threads_new(int count, struct error *error);
void threads_free(struct threads *threads);

int threads_count(const struct threads *threads);

/* Returns when `function` has run for every item. One caller at a time, which is thread 0. */
void threads_run(struct threads *threads, item_function *function, const void *task, int item_count);

/* From now on one thread, never the caller, goes on with `idle_task` whenever it would otherwise fall asleep.
 * The idle task must outlive the threads. */
void threads_set_idle_task(struct threads *threads, const struct idle_task *idle_task);
