#include "base/mailbox.h"

#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"

struct mailbox {
    pthread_mutex_t lock;
    struct message *first;
    struct message *last;
    int descriptor;
};

struct mailbox *mailbox_new(void) {
    struct mailbox *mailbox = memory_new(1, sizeof *mailbox);
    pthread_mutex_init(&mailbox->lock, NULL);
    mailbox->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    assert(mailbox->descriptor >= 0);
    return mailbox;
}

void mailbox_free(struct mailbox *mailbox) {
    assert(!mailbox->first);
    close(mailbox->descriptor);
    pthread_mutex_destroy(&mailbox->lock);
    free(mailbox);
}

void mailbox_post(struct mailbox *mailbox, struct message *message) {
    message->next = NULL;
    pthread_mutex_lock(&mailbox->lock);
    if (mailbox->first) {
        mailbox->last->next = message;
    } else {
        mailbox->first = message;
        eventfd_write(mailbox->descriptor, 1);
    }
    mailbox->last = message;
    pthread_mutex_unlock(&mailbox->lock);
}

struct message *mailbox_take(struct mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    struct message *message = mailbox->first;
    if (message) {
        mailbox->first = message->next;
        if (!mailbox->first) {
            eventfd_t count;
            eventfd_read(mailbox->descriptor, &count);
        }
    }
    pthread_mutex_unlock(&mailbox->lock);
    return message;
}

struct message *mailbox_wait(struct mailbox *mailbox) {
    struct message *message = mailbox_take(mailbox);
    while (!message) {
        poll(&(struct pollfd){.fd = mailbox->descriptor, .events = POLLIN}, 1, -1);
        message = mailbox_take(mailbox);
    }
    return message;
}

int mailbox_descriptor(const struct mailbox *mailbox) {
    return mailbox->descriptor;
}
