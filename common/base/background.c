#include "base/background.h"

#include <stdatomic.h>

#include "base/mailbox.h"
#include "base/memory.h"
#include "base/thread.h"

struct errand {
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

static void *run_errands(void *argument) {
    struct background *background = argument;
    for (;;) {
        struct errand *errand = (struct errand *)mailbox_wait(background->waiting);
        if (!errand->run) {
            return NULL;
        }
        if (!background->closing) {
            errand->run(errand->task);
        }
        mailbox_post(background->finished, &errand->message);
    }
}

static void finish_errands(void *argument) {
    struct background *background = argument;
    struct errand *errand;
    while ((errand = (struct errand *)mailbox_take(background->finished))) {
        errand->finish(errand->task, background->closing);
        free(errand);
    }
}

struct background *background_new(struct event_base *loop, const char *name) {
    struct background *background = memory_new(1, sizeof *background);
    background->waiting = mailbox_new();
    background->finished = mailbox_new();
    background->watch =
        watch_readable(loop, mailbox_descriptor(background->finished), finish_errands, background);
    thread_start(&background->thread, name, run_errands, background);
    return background;
}

void background_submit(struct background *background, void (*run)(void *task),
                       void (*finish)(void *task, bool abandoned), void *task) {
    struct errand *errand = memory_new(1, sizeof *errand);
    *errand = (struct errand){.run = run, .finish = finish, .task = task};
    mailbox_post(background->waiting, &errand->message);
}

void background_free(struct background *background) {
    struct errand last = {0};
    background->closing = true;
    mailbox_post(background->waiting, &last.message);
    pthread_join(background->thread, NULL);
    finish_errands(background);
    watch_free(background->watch);
    mailbox_free(background->waiting);
    mailbox_free(background->finished);
    free(background);
}
