/* What a worker tells routers about itself. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "protocol/priority.h"

/* Load is counted in tokens: those of prompts still to compute, and this many for each unfinished job. */
enum {
    JOB_LOAD = 128
};

/* Owns its partitions. Each array is by priority. */
struct load_report {
    int64_t rows_per_s; /* 0 until known */
    struct priority_load {
        int64_t load;
        int64_t free_slots;  /* for how many more jobs, to start at once */
        int32_t *partitions; /* [partition_count] of the work topic */
        size_t partition_count;
        size_t capacity;
    } priorities[PRIORITY_COUNT];
};

void load_report_add_partition(struct load_report *load_report, enum priority priority, int32_t partition);

/* Counts a job that was routed to the worker since it wrote the card; with a negative load, away from it. */
void load_report_charge(struct load_report *load_report, enum priority priority, int64_t load);

/* Numbers with spaces between: the speed, then for each priority the load, the room, the number of
 * partitions, and those. */
void load_report_write(struct buffer *out, const struct load_report *load_report);

/* Fills a zeroed card, which is to be freed on failure too. */
bool load_report_read(struct load_report *load_report, const char *text);

void load_report_free(struct load_report *load_report);
