/* A worker's copy of the registry, and its own part in it. A model is registered for good, so that its jobs
 * wait while its workers are down; its workers repeat the record while they run, which tells who is served.
 */
#pragma once

#include "fleet/routing/card.h"
#include "kafka/feed.h"
#include "model/model.h"
#include "registry/registry.h"

struct catalog;

/* `on_change` follows each record. */
struct catalog *catalog_new(const struct kafka_link *link, void (*on_change)(void *context), void *context);
void catalog_free(struct catalog *catalog);

struct feed_source catalog_source(struct catalog *catalog);

/* Once the topic has been read: proposes a fleet key if there is none and registers the model, its
 * adapters and the worker's profile. `facts` and `profile` outlive the catalog, and are NULL for a worker
 * that takes no jobs. */
void catalog_enter(struct catalog *catalog, const struct model_info *info, const char *profile);

/* Whether all that has been read back, and it is known which other models are served. */
bool catalog_has_entered(const struct catalog *catalog);

/* Unless another worker speaks up for this one's model, it soon counts as down. */
void catalog_leave(struct catalog *catalog);

const struct registry *catalog_registry(const struct catalog *catalog);

/* The rest is for a worker that has entered, and takes jobs. */

/* Tells routers that the card's partitions have this worker's adapters, if the registry says otherwise. */
void catalog_note_partitions(struct catalog *catalog, const struct card *card);

bool catalog_is_served(const struct catalog *catalog, const struct registry_name *model);

/* The model that serves a job which asks for `model`, itself perhaps NULL; NULL if none does.
 * Valid while the catalog is. */
const char *catalog_resolve(const struct catalog *catalog, const char *model);

/* The adapter of that model which the job gets, or NULL. */
const char *catalog_resolve_adapter(const struct catalog *catalog, const char *model);

/* Why no model serves it. */
void catalog_explain_missing(const struct catalog *catalog, const char *model, struct error *error);
