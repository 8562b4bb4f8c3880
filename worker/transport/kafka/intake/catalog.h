/* The models of the namespace. Each is registered for good in a compacted topic, so that its jobs wait while
 * its workers are down; its workers repeat the record while they run, which tells who is being served. */
#pragma once

#include "transport/kafka/feed.h"

struct catalog;

/* Registers this worker's model. */
struct catalog *catalog_new(const struct kafka_link *link);
void catalog_free(struct catalog *catalog);

struct feed_source catalog_source(struct catalog *catalog);

/* Whether the topic, as read back, has this worker's model. */
bool catalog_has_own_model(const struct catalog *catalog);

/* The model that serves a job which asks for `model`, itself perhaps NULL; NULL if none does.
 * Valid while the catalog is. */
const char *catalog_resolve(const struct catalog *catalog, const char *model);

/* Why there is none. */
void catalog_explain_missing(const struct catalog *catalog, const char *model, struct error *error);
