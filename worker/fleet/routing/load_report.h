/* What a worker tells routers: its speed, and for each priority its load and its partitions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "protocol/priority.h"

/* Load is counted in tokens: those of prompts still to compute, and this many for each unfinished job. */
enum {
    JOB_LOAD = 128
};

/* Owns its arrays. */
struct load_report {
    int64_t rows_per_s; /* 0 until known */
    struct priority_load {
        int64_t load;
        int64_t free_slots;  /* how many more jobs would start at once */
        int32_t *partitions; /* [partition_count] of the work topic */
        size_t partition_count;
        size_t capacity;
    } priorities[PRIORITY_COUNT];
};

void load_report_add_partition(struct load_report *report, enum priority priority, int32_t partition);

/* Adds a job that was routed to the worker since its report. A negative load is a job that moved away. */
void load_report_charge(struct load_report *report, enum priority priority, int64_t load);

/* Numbers separated by spaces: the speed, then for each priority the load, the free slots, the number of
 * partitions, and their ids. */
void load_report_write(struct buffer *out, const struct load_report *report);

/* Fills a zeroed report. Free it after a failure too. */
bool load_report_read(struct load_report *report, const char *text);

void load_report_free(struct load_report *report);
