/* What Redis shows of a fleet, as JSON:
 *
 *     {"workers": {ID: {its hash, and "cached_blocks"}}, "models": {NAME: {its summary and its queue}}}
 *
 * Both are in the order of their names. Numbers are numbers, and all text is valid UTF-8. */
#pragma once

#include <jansson.h>

#include "redis/redis_blocking.h"
#include "settings/common_settings.h"

struct snapshot_source {
    struct redis_blocking *redis;
    const char *namespace;
};

/* Fails only for a URL that it cannot use. */
bool fleet_snapshot_open(struct snapshot_source *source, const struct common_settings *settings,
                         struct error *error);
void fleet_snapshot_close(struct snapshot_source *source);

/* Connects if need be, and gives up after a second of silence. The caller owns the result. */
json_t *fleet_snapshot_take(struct snapshot_source *source, struct error *error);

/* A worker's or a model's field; 0 or "" if it has none. */
double fleet_snapshot_number(const json_t *entry, const char *field);
const char *fleet_snapshot_text(const json_t *entry, const char *field);
