/* The state of the processor and its memory, as KAITO's JSON. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* Start with a zeroed one. */
struct host_meter {
    uint64_t busy_ticks;
    uint64_t all_ticks;
    double load_percentage;
};

/* The load is that since the last call; at first, since the machine started. */
json_t *host_read_cpu(struct host_meter *meter);

/* Takes bytes. */
json_t *host_memory_json(uint64_t used, uint64_t total);
