#include "kernels/cpu/grouping.h"

#include <string.h>

_Static_assert(1 + MAX_ADAPTERS <= MAX_GROUPS, "adapters are grouped too");

void grouping_begin(struct grouping *grouping, int entries) {
    grouping->groups = scratch_take(&grouping->scratch, 3 * sizeof(int32_t) * entries);
    grouping->slots = grouping->groups + entries;
    grouping->sources = grouping->slots + entries;
}

void grouping_sort(struct grouping *grouping, int group_count, int rows, int entries_per_row) {
    int entries = rows * entries_per_row;
    int32_t *starts = grouping->starts;
    memset(starts, 0, (group_count + 1) * sizeof *starts);
    for (int entry = 0; entry < entries; entry++) {
        grouping->slots[entry] = starts[grouping->groups[entry] + 1]++;
    }
    for (int group = 0; group < group_count; group++) {
        starts[group + 1] += starts[group];
    }
    for (int entry = 0; entry < entries; entry++) {
        grouping->slots[entry] += starts[grouping->groups[entry]];
        grouping->sources[grouping->slots[entry]] = entry / entries_per_row;
    }
}
