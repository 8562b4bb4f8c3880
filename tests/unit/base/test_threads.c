#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <poll.h>
#include <pthread.h>

#include "base/background.h"
#include "base/mailbox.h"
#include "base/memory.h"

enum {
    SENDER_COUNT = 3,
    NOTE_COUNT = 2000,
    TASK_COUNT = 200
};

struct note {
    struct message message;
    int sender;
    int number;
};

struct sender {
    pthread_t thread;
    struct mailbox *mailbox;
    int index;
};

static bool is_readable(const struct mailbox *mailbox) {
    return poll(&(struct pollfd){.fd = mailbox_descriptor(mailbox), .events = POLLIN}, 1, 0) == 1;
}

static void the_descriptor_is_readable_exactly_while_there_are_messages(void **state) {
    (void)state;
    struct mailbox *mailbox = mailbox_new();
    struct message messages[2];
    assert_false(is_readable(mailbox));
    assert_null(mailbox_take(mailbox));
    mailbox_post(mailbox, &messages[0]);
    mailbox_post(mailbox, &messages[1]);
    for (int i = 0; i < 2; i++) {
        assert_true(is_readable(mailbox));
        assert_ptr_equal(mailbox_take(mailbox), &messages[i]);
    }
    assert_false(is_readable(mailbox));
    mailbox_free(mailbox);
}

static void *send_notes(void *argument) {
    const struct sender *sender = argument;
    for (int number = 0; number < NOTE_COUNT; number++) {
        struct note *note = memory_new(1, sizeof *note);
        *note = (struct note){.sender = sender->index, .number = number};
        mailbox_post(sender->mailbox, &note->message);
    }
    return NULL;
}

static void each_senders_messages_arrive_once_and_in_order(void **state) {
    (void)state;
    struct mailbox *mailbox = mailbox_new();
    struct sender senders[SENDER_COUNT];
    for (int i = 0; i < SENDER_COUNT; i++) {
        senders[i] = (struct sender){.mailbox = mailbox, .index = i};
        pthread_create(&senders[i].thread, NULL, send_notes, &senders[i]);
    }
    int next[SENDER_COUNT] = {0};
    for (int i = 0; i < SENDER_COUNT * NOTE_COUNT; i++) {
        struct note *note = (struct note *)mailbox_wait(mailbox);
        assert_int_equal(note->number, next[note->sender]++);
        free(note);
    }
    for (int i = 0; i < SENDER_COUNT; i++) {
        pthread_join(senders[i].thread, NULL);
    }
    assert_null(mailbox_take(mailbox));
    mailbox_free(mailbox);
}

struct tally {
    int run_count; /* the background thread's */
    int finished_count;
    int abandoned_count;
};

struct task {
    struct tally *tally;
    int number;
    int run_as;
    pthread_t run_on;
};

static void run_task(void *argument) {
    struct task *task = argument;
    task->run_as = task->tally->run_count++;
    task->run_on = pthread_self();
}

static void finish_task(void *argument, bool abandoned) {
    struct task *task = argument;
    if (abandoned) {
        task->tally->abandoned_count++;
    } else {
        assert_int_equal(task->run_as, task->number);
        assert_int_equal(task->tally->finished_count++, task->number);
        assert_false(pthread_equal(task->run_on, pthread_self()));
    }
    free(task);
}

static void submit_tasks(struct background *background, struct tally *tally) {
    for (int number = 0; number < TASK_COUNT; number++) {
        struct task *task = memory_new(1, sizeof *task);
        *task = (struct task){.tally = tally, .number = number, .run_as = -1};
        background_submit(background, run_task, finish_task, task);
    }
}

static void tasks_run_in_order_off_the_loop_and_finish_on_it(void **state) {
    (void)state;
    struct event_base *loop = event_base_new();
    struct background *background = background_new(loop, "test");
    struct tally tally = {0};
    submit_tasks(background, &tally);
    while (tally.finished_count < TASK_COUNT) {
        event_base_loop(loop, EVLOOP_ONCE);
    }
    background_free(background);
    assert_int_equal(tally.abandoned_count, 0);
    event_base_free(loop);
}

static void freeing_abandons_every_unfinished_task_once(void **state) {
    (void)state;
    struct event_base *loop = event_base_new();
    struct background *background = background_new(loop, "test");
    struct tally tally = {0};
    submit_tasks(background, &tally);
    background_free(background);
    assert_int_equal(tally.finished_count, 0);
    assert_int_equal(tally.abandoned_count, TASK_COUNT);
    event_base_free(loop);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_descriptor_is_readable_exactly_while_there_are_messages),
        cmocka_unit_test(each_senders_messages_arrive_once_and_in_order),
        cmocka_unit_test(tasks_run_in_order_off_the_loop_and_finish_on_it),
        cmocka_unit_test(freeing_abandons_every_unfinished_task_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
