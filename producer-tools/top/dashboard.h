/* What `sluice top` shows: the latest snapshot of the fleet, and the history of its figures. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/map.h"
#include "producer-tools/top/sparkline.h"

enum gauge {
    GAUGE_OUTPUT,
    GAUGE_PROMPT,
    GAUGE_HITS,
    GAUGE_KV,
    GAUGE_QUEUED,
    GAUGE_COUNT
};

/* Starts zeroed, but for the first two. */
struct dashboard {
    const char *namespace;
    bool is_live;     /* with graphs */
    int first_worker; /* to be shown; drawing brings it into range */

    json_t *snapshot; /* NULL while Redis is unreachable */
    struct error problem;
    struct sparkline gauges[GAUGE_COUNT];
    struct map outputs; /* each worker's sparkline of output tokens a second */
};

/* Takes ownership of the snapshot. If it is NULL, `problem` says why. */
void dashboard_update(struct dashboard *dashboard, json_t *snapshot, const struct error *problem);

/* Appends lines of at most `width` cells. It fits `height` unless that is below about a dozen. */
void dashboard_draw(struct dashboard *dashboard, struct buffer *out, int width, int height);

void dashboard_free(struct dashboard *dashboard);
