/* How threads talk: any thread posts a message, and one thread takes them, in order.
 * What is posted is a struct that begins with a `struct message`; posting it gives it away. */
#pragma once

struct message {
    struct message *next;
};

struct mailbox;

struct mailbox *mailbox_new(void);

/* The mailbox must be empty. */
void mailbox_free(struct mailbox *mailbox);

void mailbox_post(struct mailbox *mailbox, struct message *message);

/* The oldest message, or NULL. */
struct message *mailbox_take(struct mailbox *mailbox);

/* The oldest message; sleeps until there is one. */
struct message *mailbox_wait(struct mailbox *mailbox);

/* Readable exactly while there are messages: for an event loop. */
int mailbox_descriptor(const struct mailbox *mailbox);
