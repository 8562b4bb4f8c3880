/* Keeps a worker's copy of the registry current, and publishes the worker's own model, adapters and profile.
 * A model stays registered for good, so that its jobs wait while its workers are down. It counts as served
 * while some worker renews its lease. */
#pragma once

#include "fleet/routing/load_report.h"
#include "kafka/feed.h"
#include "model/model.h"
#include "registry/registry.h"

struct registry_client;

/* `on_change` follows each record. */
struct registry_client *registry_client_new(const struct kafka_link *link, void (*on_change)(void *context),
                                            void *context);
void registry_client_free(struct registry_client *client);

struct feed_source registry_client_feed_source(struct registry_client *client);

/* Once the topic has been read: proposes a fleet key if there is none and registers the model, its
 * adapters and the worker's profile. `info` and `profile` outlive the client, and are NULL for a worker
 * that takes no jobs. */
void registry_client_register(struct registry_client *client, const struct model_info *info,
                              const char *profile);

/* Whether all that has been read back, and it is known which other models are served. */
bool registry_client_has_registered(const struct registry_client *client);

/* Puts the model in doubt: unless another of its workers answers, it soon counts as down. */
void registry_client_leave(struct registry_client *client);

const struct registry *registry_client_registry(const struct registry_client *client);

/* The rest is for a worker that has registered, and takes jobs. */

/* Publishes that the report's partitions have this worker's adapters, where the registry says otherwise. */
void registry_client_note_partitions(struct registry_client *client, const struct load_report *report);

bool registry_client_is_served(const struct registry_client *client, const struct registry_name *model);

/* The model that serves a job which asks for `model` (which may be NULL); NULL if none does. Valid while the
 * client is. */
const char *registry_client_resolve(const struct registry_client *client, const char *model);

/* The adapter of that model which the job gets, or NULL. */
const char *registry_client_resolve_adapter(const struct registry_client *client, const char *model);

/* Why no model serves it. */
void registry_client_explain_missing(const struct registry_client *client, const char *model,
                                     struct error *error);
