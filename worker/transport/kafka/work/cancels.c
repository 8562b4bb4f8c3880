#include "transport/kafka/work/cancels.h"

#include <string.h>

#include "base/digest.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/wide_json.h"

enum {
    MAX_CANCEL_BYTES = 16 << 10
};

/* Two generations: when the newer is full, the older is dropped. Each maps the digest of an id, or of an id
 * and an origin, to a time. Jobs that arrived up to then are cancelled. */
struct cancels {
    struct map newer;
    struct map older;
    struct digester *digester;
};

struct cancels *cancels_new(void) {
    struct cancels *cancels = memory_new(1, sizeof *cancels);
    cancels->digester = digester_new();
    return cancels;
}

void cancels_free(struct cancels *cancels) {
    map_free(&cancels->newer, free);
    map_free(&cancels->older, free);
    digester_free(cancels->digester);
    free(cancels);
}

static struct digest key_of(const struct cancels *cancels, const char *id, const char *origin) {
    digester_add_field(cancels->digester, "id", id, strlen(id));
    if (origin) {
        digester_add_field(cancels->digester, "origin", origin, strlen(origin));
    }
    return digester_finish(cancels->digester);
}

static void remember(struct cancels *cancels, const struct digest *key, int64_t until_ms) {
    if (cancels->newer.count >= REMEMBERED_CANCELS) {
        map_free(&cancels->older, free);
        cancels->older = cancels->newer;
        cancels->newer = (struct map){0};
    }
    int64_t *known_ms = map_get(&cancels->newer, key, sizeof *key);
    if (known_ms) {
        *known_ms = MAX(*known_ms, until_ms);
    } else {
        map_put(&cancels->newer, key, sizeof *key, memory_copy(&until_ms, sizeof until_ms));
    }
}

bool cancels_add(struct cancels *cancels, const char *value, size_t length, int64_t timestamp_ms) {
    json_t *record = length <= MAX_CANCEL_BYTES ? wide_json_load(value, length, 0, NULL) : NULL;
    const char *id = json_string_value(json_object_get(record, "cancel"));
    const json_t *origin = json_object_get(record, "origin");
    bool usable = id && (!origin || json_is_null(origin) || json_is_string(origin));
    if (usable) {
        struct digest key = key_of(cancels, id, json_string_value(origin));
        remember(cancels, &key, json_is_string(origin) ? INT64_MAX : timestamp_ms);
    }
    json_decref(record);
    return usable;
}

static bool has(const struct cancels *cancels, const struct forward *job, const char *origin) {
    struct digest key = key_of(cancels, job->id, origin);
    const int64_t *newer_ms = map_get(&cancels->newer, &key, sizeof key);
    const int64_t *older_ms = map_get(&cancels->older, &key, sizeof key);
    /* Without LogAppendTime on the topic, the job may have arrived long before intake read it. */
    int64_t arrived_ms = job->stamped_ms > 0 ? MIN(job->stamped_ms, job->published_ms) : job->published_ms;
    return (newer_ms && arrived_ms <= *newer_ms) || (older_ms && arrived_ms <= *older_ms);
}

bool cancels_cover(const struct cancels *cancels, const struct forward *job) {
    if (cancels->newer.count == 0) {
        return false;
    }
    char origin[ORIGIN_SIZE];
    forward_origin(origin, job);
    return has(cancels, job, NULL) || has(cancels, job, origin);
}
