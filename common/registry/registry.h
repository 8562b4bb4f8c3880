/* The model registry of a namespace: its models, adapters and aliases, the fleet key, and the profiles that
 * jobs are pinned to. It is built from a compacted topic. Each record holds one whole fact under a key of its
 * own, so a change is atomic and compaction alters nothing. No I/O and no clock. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "base/map.h"
#include "protocol/priority.h"
#include "protocol/stored_format.h"

enum {
    REGISTRY_LEASE_MS = 10000, /* a model counts as served for this long after its last renewal */
    REGISTRY_DOUBT_MS = 1000,  /* or for this long, once it is in doubt */
    REGISTRY_MAX_NAME_BYTES = 256
};

struct registry_claim {
    const struct registry_name *model;
    int64_t made_ms;
};

/* The adapters that the latest owner of each partition of a work topic has. */
struct registry_partitions {
    char **adapters; /* [count] names with commas between them, or NULL if no owner has said */
    size_t count;
    size_t capacity;
};

/* A name that jobs may ask for. If it is several things, an alias wins over a model that is not retired, and
 * that over an adapter. It lasts as long as the registry. */
struct registry_name {
    char *text;
    const struct registry_name *alias_of; /* or NULL; the target is never resolved as an alias again */

    struct registry_claim *claims; /* [claim_count] of the models whose workers have such an adapter */
    size_t claim_count;
    size_t claim_capacity;
    const struct registry_name *adapter_of; /* the earliest claim's model, retired ones last; or NULL */
    bool adapter_retired;

    struct registry_partitions partitions[PRIORITY_COUNT];
    bool is_model;
    bool model_retired; /* as a model; registry_is_retired covers adapters too */
    bool in_doubt;      /* a liveness check: its workers, if any, must renew the lease now */
    int64_t heard_ms;
};

/* A zeroed one is empty. */
struct registry {
    struct registry_name **names; /* [count] in order */
    size_t count;
    size_t capacity;
    struct map by_text;
    struct map profiles;                      /* texts, by digest */
    const struct registry_name *default_name; /* or NULL */
    bool has_fleet_key;
    struct digest fleet_key;
};

struct registry_record {
    char *key;
    struct buffer value;
};

void registry_free(struct registry *registry);

/* Applies the topic's next record. Unless the status is STORED_READ, nothing changes. */
enum stored_status registry_apply(struct registry *registry, const char *value, size_t length,
                                  int64_t timestamp_ms);

/* NULL for a name that was never used. */
const struct registry_name *registry_find(const struct registry *registry, const char *text);

/* Whether it is a model with a live worker. */
bool registry_is_served(const struct registry_name *name, int64_t now_ms);

/* Whether it stands for an adapter, aliases aside. */
bool registry_is_adapter(const struct registry_name *name);

/* The model itself, or the adapter's; NULL for a name that is neither. Takes NULL. */
const struct registry_name *registry_base(const struct registry_name *name);

/* Whether the model or adapter that it stands for is retired, or that adapter's model. */
bool registry_is_retired(const struct registry_name *name);

/* The model or adapter that takes the jobs which ask for `name`, or NULL. Takes NULL. */
const struct registry_name *registry_follow(const struct registry_name *name);

/* The same for a job's `model`, which may be NULL. */
const struct registry_name *registry_resolve(const struct registry *registry, const char *model,
                                             int64_t now_ms);

/* The error for a `model` that does not resolve. */
void registry_explain_missing(const struct registry *registry, const char *model, int64_t now_ms,
                              struct error *error);

/* The adapters of the latest owner of a partition of the model's work topic, separated by commas; or "". */
const char *registry_partition_adapters(const struct registry_name *model, enum priority priority,
                                        int32_t partition);

/* Whether that owner has the adapter, and whether the owner of any partition does. */
bool registry_partition_has(const struct registry_name *model, enum priority priority, int32_t partition,
                            const char *adapter);
bool registry_any_partition_has(const struct registry_name *model, enum priority priority,
                                const char *adapter);

/* A profile is what service_profile gives. The one that is found lasts as long as the registry; NULL if it
 * has none with that digest. */
void registry_profile_digest(char digest[DIGEST_TEXT_SIZE], const char *profile);
const char *registry_find_profile(const struct registry *registry, const char *digest);

/* Makers of records. NULL removes the default or the alias. If several fleet keys are proposed, the first in
 * the topic wins. */
struct registry_record registry_record_model(const char *model, bool in_doubt);
struct registry_record registry_record_adapter(const char *adapter, const char *model);
struct registry_record registry_record_fleet_key(const char *worker, const struct digest *key);
struct registry_record registry_record_default(const char *name);
struct registry_record registry_record_alias(const char *name, const char *model);
struct registry_record registry_record_retired(const char *model, bool retired);
struct registry_record registry_record_adapter_retired(const char *adapter, bool retired);
struct registry_record registry_record_profile(const char *profile);
struct registry_record registry_record_partition(const char *model, enum priority priority, int32_t partition,
                                                 const char *adapters);
void registry_record_free(struct registry_record *record);

/* Passes `send` the records that rebuild this registry in an empty topic, and their ownership. Every model is
 * marked as in doubt, so that only its live workers make it served. */
void registry_restate(const struct registry *registry, const char *worker,
                      void (*send)(void *context, struct registry_record record), void *context);
