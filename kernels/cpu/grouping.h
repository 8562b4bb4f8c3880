/* Sorting rows by the weights that they need: their adapter's, or each of their experts'. */
#pragma once

#include "kernels/cpu/scratch.h"

enum {
    MAX_GROUPS = MAX_EXPERTS
};

/* Each row has the same number of entries, and each entry gets a slot. A group's slots are consecutive,
 * and in the order of their rows. */
struct grouping {
    int32_t *groups;                /* [entry] */
    int32_t *slots;                 /* [entry] */
    int32_t *sources;               /* [slot] the row */
    int32_t starts[MAX_GROUPS + 1]; /* each group's first slot, and then the end of the last */
    struct scratch scratch;
};

/* Makes room. The caller then fills `groups`, and calls grouping_sort. */
void grouping_begin(struct grouping *grouping, int entries);
void grouping_sort(struct grouping *grouping, int group_count, int rows, int entries_per_row);

static inline int grouping_size(const struct grouping *grouping, int group) {
    return grouping->starts[group + 1] - grouping->starts[group];
}

/* The first of a group's slots whose row is not before `row`, or the end of the group. */
static inline int grouping_slot_from(const struct grouping *grouping, int group, int row) {
    int low = grouping->starts[group];
    int high = grouping->starts[group + 1];
    while (low < high) {
        int middle = (low + high) / 2;
        if (grouping->sources[middle] < row) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}
