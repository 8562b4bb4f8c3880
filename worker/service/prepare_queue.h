/* Prepares jobs off the loop, each priority in order and on threads of its own. A job whose grammar is new
 * goes on to a second thread, so that a slow grammar holds up only other new grammars. Every call and
 * callback is on the loop's thread. */
#pragma once

#include "service/task.h"

/* What it points to outlives the queue. */
struct prepare_queue_settings {
    const struct preparer *preparer;
    const char *profile; /* the preparer's */
    const struct engine *engine;

    void *context;
    /* The request's job has its hashes and its grammar. The callee may take it, and leave NULL. It
     * takes over `task`. */
    void (*on_prepared)(void *context, uint64_t handle, struct request *request, struct task_state task);
    void (*on_refused)(void *context, uint64_t handle, const struct error *error);
};

struct prepare_queue;
struct preparation;

struct prepare_queue *prepare_queue_new(struct event_base *loop,
                                        const struct prepare_queue_settings *settings);

/* Waits for the threads, and drops their jobs without a callback. */
void prepare_queue_stop(struct prepare_queue *queue);

/* After prepare_queue_stop, and once no job has a grammar of the queue's. */
void prepare_queue_free(struct prepare_queue *queue);

/* Copies the submission. The result is valid until its callback, which never comes before this returns. */
struct preparation *prepare_queue_add(struct prepare_queue *queue, uint64_t handle,
                                      const struct submission *submission);

/* It gets no callback, and must not be used again. */
void preparation_withdraw(struct preparation *preparation);
