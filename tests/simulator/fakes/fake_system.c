/* Clocks, random bytes and the log: all that would make two runs of one seed differ. */
#include <event2/util.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "base/text.h"
#include "tests/simulator/fleet.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/report.h"

enum {
    FIRST_BUCKETS = 16
};

int64_t clock_monotonic_us(void) {
    return now_us() - START_US + 100 * SECOND;
}

int64_t clock_monotonic_ms(void) {
    return clock_monotonic_us() / MS;
}

int64_t clock_unix_us(void) {
    return now_us() + process_running()->skew_us;
}

int64_t clock_unix_ms(void) {
    return clock_unix_us() / MS;
}

void evutil_secure_rng_get_bytes(void *buf, size_t n) {
    for (size_t i = 0; i < n; i++) {
        ((uint8_t *)buf)[i] = (uint8_t)random_bits();
    }
}

char *random_id_new(const char *prefix, size_t size) {
    uint8_t *bytes = memory_new(size, 1);
    char *digits = memory_new(2 * size + 1, 1);
    evutil_secure_rng_get_bytes(bytes, size);
    text_hex(digits, bytes, size);
    char *id = memory_format("%s%s", prefix, digits);
    free(digits);
    free(bytes);
    return id;
}

void log_write(enum log_level level, const char *format, ...) {
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if (level < LOG_LEVEL_ERROR && !report_is_tracing()) {
        return;
    }
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    report_trace("%s: %s", names[level], line);
    if (level == LOG_LEVEL_ERROR && process_running()) {
        fleet_note_error(line);
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
void __real_map_put(struct map *map, const void *key, size_t size, void *value);

/* A map would seed its hash with an address, and so be visited in another order each time. */
void __wrap_map_put(struct map *map, const void *key, size_t size, void *value) {
    if (map->bucket_count == 0) {
        map->buckets = memory_new(FIRST_BUCKETS, sizeof *map->buckets);
        map->bucket_count = FIRST_BUCKETS;
        map->seed = random_bits();
    }
    __real_map_put(map, key, size, value);
}
/* NOLINTEND(bugprone-reserved-identifier) */
