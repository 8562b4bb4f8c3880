#include "base/background.h"

#include <stdatomic.h>

#include "base/mailbox.h"
#include "base/memory.h"
#include "base/thread.h"

struct queued_call {
    struct message message;
    void (*run)(void *task); /* NULL ends the thread */
    void (*finish)(void *task, bool abandoned);
    void *task;
};

struct background {
    pthread_t thread;
    struct mailbox *waiting;
    struct mailbox *finished;
    struct watch *watch;
    atomic_bool closing;
};

static void *run_calls(void *argument) {
    struct background *background = argument;
    for (;;) {
        struct queued_call *call = (struct queued_call *)mailbox_wait(background->waiting);
        if (!call->run) {
            return NULL;
        }
        if (!background->closing) {
            call->run(call->task);
        }
        mailbox_post(background->finished, &call->message);
    }
}

static void finish_calls(void *argument) {
    struct background *background = argument;
    struct queued_call *call;
    while ((call = (struct queued_call *)mailbox_take(background->finished))) {
        call->finish(call->task, background->closing);
        free(call);
    }
}

struct background *background_new(struct event_base *loop, const char *name) {
    struct background *background = memory_new(1, sizeof *background);
    background->waiting = mailbox_new();
    background->finished = mailbox_new();
    background->watch =
        watch_readable(loop, mailbox_descriptor(background->finished), finish_calls, background);
    thread_start(&background->thread, name, run_calls, background);
    return background;
}

void background_submit(struct background *background, void (*run)(void *task),
                       void (*finish)(void *task, bool abandoned), void *task) {
    struct queued_call *call = memory_new(1, sizeof *call);
    *call = (struct queued_call){.run = run, .finish = finish, .task = task};
    mailbox_post(background->waiting, &call->message);
}

void background_free(struct background *background) {
    struct queued_call last = {0};
    background->closing = true;
    mailbox_post(background->waiting, &last.message);
    pthread_join(background->thread, NULL);
    finish_calls(background);
    watch_free(background->watch);
    mailbox_free(background->waiting);
    mailbox_free(background->finished);
    free(background);
}
