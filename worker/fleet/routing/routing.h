/* KV-aware routing: chooses each job's work partition by prefix match and load, and publishes this worker's
 * own.
 *
 * Redis only improves the choice. When it is absent, down or slow, jobs are spread by a hash of their prefix.
 * A job with an adapter goes to a partition whose worker has it, if there is one. Every call is on the loop's
 * thread. */
#pragma once

#include <sys/queue.h>

#include "base/error.h"
#include "base/watch.h"
#include "cache/cache_event.h"
#include "fleet/routing/load_report.h"
#include "protocol/prefix_keys.h"
#include "registry/registry.h"

enum routing_mode {
    ROUTING_KV,
    ROUTING_ROUND_ROBIN,
};

/* What decided where a new job went. */
enum routed {
    ROUTED_BY_CACHE, /* the chosen worker has some of its prefix */
    ROUTED_BY_LOAD,
    ROUTED_BLINDLY, /* without knowledge of the workers */
    ROUTED_COUNT
};

enum {
    NO_PARTITION = -1
};

/* What it points to outlives the routing. */
struct routing_settings {
    enum routing_mode mode;
    const char *redis; /* a URL, or NULL */
    const char *namespace;
    const char *worker;
    const char *model;
    int deadline_ms;                 /* for a lookup */
    const struct registry *registry; /* says which partitions have an adapter; or NULL */

    void *context;
    /* Fills a zeroed load report. Returns a number that changes whenever a job comes or goes. */
    int64_t (*read_load)(void *context, struct load_report *report);
    /* May be NULL. Gets the load report at each routing_refresh. */
    void (*on_refresh)(void *context, const struct load_report *report);
};

/* A routing request for one job, and its result. It must not move in memory while it is pending. */
struct placement {
    const char *model;   /* outlives the routing */
    const char *adapter; /* or NULL; read only during routing_ask */
    enum priority priority;
    int partition_count; /* of its work topic */
    bool moving;         /* it is queued on this worker, and moves only if that pays */
    int64_t waited_ms;
    struct watch *on_answer; /* scheduled when it stops being pending */

    bool pending;
    int32_t partition; /* NO_PARTITION for a job that should not move */
    int64_t load;      /* what it adds to its worker's */

    struct prefix_keys keys;
    const char *needed_adapter; /* the registry's text; NULL if any partition will do */
    TAILQ_ENTRY(placement) in_queue;
    struct placement **in_lookup;
};

struct routing;

struct routing *routing_new(struct event_base *loop, const struct routing_settings *settings,
                            struct error *error);

/* When no placement is pending. */
void routing_free(struct routing *routing);

/* Whether it learns of other workers, without which no job moves. */
bool routing_sees_fleet(const struct routing *routing);

int64_t routing_count(const struct routing *routing, enum routed how);

/* The caller has set the first group of fields, and zeroed the rest. The answer may be there on return. */
void routing_ask(struct routing *routing, struct placement *placement, const struct job_body *body);

/* Cancels the request, if it is pending. */
void routing_forget(struct routing *routing, struct placement *placement);

void routing_note_cache(struct routing *routing, const struct cache_event *events, size_t count);

/* This worker has computed the job's prompt. */
void routing_note_prompt(struct routing *routing, const struct job_body *body, const char *adapter,
                         const struct digest *block_hashes, size_t block_count);

/* Publishes the load report now: the worker's partitions have changed. */
void routing_refresh(struct routing *routing);

/* Removes the worker from the routing table. */
void routing_leave(struct routing *routing);
