#include "fleet/routing/load_report.h"

#include <inttypes.h>

#include "base/memory.h"

void load_report_add_partition(struct load_report *report, enum priority priority, int32_t partition) {
    struct priority_load *queue = &report->priorities[priority];
    queue->partitions =
        memory_grow(queue->partitions, &queue->capacity, queue->partition_count + 1, sizeof partition);
    queue->partitions[queue->partition_count++] = partition;
}

void load_report_charge(struct load_report *report, enum priority priority, int64_t load) {
    report->priorities[priority].load += load;
    report->priorities[priority].free_slots -=
        MAX(load, 0) / JOB_LOAD; /* a long prompt counts as several jobs */
}

void load_report_write(struct buffer *out, const struct load_report *report) {
    buffer_format(out, "%" PRId64, report->rows_per_s);
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        const struct priority_load *queue = &report->priorities[priority];
        buffer_format(out, " %" PRId64 " %" PRId64 " %zu", queue->load, queue->free_slots,
                      queue->partition_count);
        for (size_t i = 0; i < queue->partition_count; i++) {
            buffer_format(out, " %" PRId32, queue->partitions[i]);
        }
    }
}

static bool read_number(int64_t *number, const char **text, int64_t most) {
    char *end;
    *number = strtoll(*text, &end, 10);
    bool found = end != *text;
    *text = end;
    return found && *number >= 0 && *number <= most;
}

bool load_report_read(struct load_report *report, const char *text) {
    const int64_t most = (int64_t)1 << 50;
    bool whole = read_number(&report->rows_per_s, &text, most);
    for (int priority = 0; whole && priority < PRIORITY_COUNT; priority++) {
        struct priority_load *queue = &report->priorities[priority];
        int64_t count = 0;
        whole = read_number(&queue->load, &text, most) && read_number(&queue->free_slots, &text, most) &&
                read_number(&count, &text, most);
        for (int64_t i = 0; whole && i < count; i++) {
            int64_t partition;
            whole = read_number(&partition, &text, INT32_MAX);
            load_report_add_partition(report, priority, (int32_t)partition);
        }
    }
    return whole;
}

void load_report_free(struct load_report *report) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        free(report->priorities[priority].partitions);
    }
    *report = (struct load_report){0};
}
