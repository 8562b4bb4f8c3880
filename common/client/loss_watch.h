/* Tells published jobs that will never be answered from those that only wait. No length of silence makes a
 * job lost: silence starts a sweep of the queues, and a job is lost if that has passed it and nothing came.
 * It belongs to one thread, and never blocks it. */
#pragma once

#include <sys/queue.h>

#include "kafka/client.h"

/* Zeroed before its first use. */
struct watched_job {
    void *context;
    int32_t partition; /* its place in the requests topic; either may be negative, for unknown */
    int64_t offset;
    int64_t arrived_ms; /* Unix time by the brokers' clock, or earlier; 0 for unknown */
    int64_t heard_ms;   /* monotonic; its owner sets it at each record */
    bool in_doubt;      /* it counts as lost if losses cannot be noticed */

    LIST_ENTRY(watched_job) link;
    bool is_watched;
};

struct loss_handler {
    /* Whether every reply that was written before this monotonic time has been read. */
    bool (*has_read_until)(void *context, int64_t when_ms);
    /* The job is watched no more. Any job may be added or removed from here. */
    void (*on_lost)(void *context, struct watched_job *job);
    /* Once, when it proves that losses cannot be noticed. */
    void (*on_blind)(void *context, const char *remedy);
};

struct loss_watch;

/* The settings and the handler outlive it. */
struct loss_watch *loss_watch_new(const struct kafka_settings *settings, const struct loss_handler *handler,
                                  void *context);

/* Takes NULL. */
void loss_watch_free(struct loss_watch *watch);

/* Once the broker has acknowledged the job. */
void loss_watch_add(struct loss_watch *watch, struct watched_job *job);

/* Takes a job that is not watched. */
void loss_watch_remove(struct watched_job *job);

/* Call it a few times a second. The handler is called only from here. */
void loss_watch_poll(struct loss_watch *watch);

/* What to tell a user of a lost job. */
extern const char JOB_WAS_LOST[];
