#include "fleet/routing/card.h"

#include <inttypes.h>

#include "base/memory.h"

void card_add_partition(struct card *card, enum priority priority, int32_t partition) {
    struct card_lane *lane = &card->lanes[priority];
    lane->partitions =
        memory_grow(lane->partitions, &lane->capacity, lane->partition_count + 1, sizeof partition);
    lane->partitions[lane->partition_count++] = partition;
}

void card_charge(struct card *card, enum priority priority, int64_t load) {
    card->lanes[priority].load += load;
    card->lanes[priority].room -= MAX(load, 0) / JOB_LOAD; /* a long prompt fills the room of several jobs */
}

void card_write(struct buffer *out, const struct card *card) {
    buffer_format(out, "%" PRId64, card->rows_per_s);
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        const struct card_lane *lane = &card->lanes[priority];
        buffer_format(out, " %" PRId64 " %" PRId64 " %zu", lane->load, lane->room, lane->partition_count);
        for (size_t i = 0; i < lane->partition_count; i++) {
            buffer_format(out, " %" PRId32, lane->partitions[i]);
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

bool card_read(struct card *card, const char *text) {
    const int64_t most = (int64_t)1 << 50;
    bool whole = read_number(&card->rows_per_s, &text, most);
    for (int priority = 0; whole && priority < PRIORITY_COUNT; priority++) {
        struct card_lane *lane = &card->lanes[priority];
        int64_t count = 0;
        whole = read_number(&lane->load, &text, most) && read_number(&lane->room, &text, most) &&
                read_number(&count, &text, most);
        for (int64_t i = 0; whole && i < count; i++) {
            int64_t partition;
            whole = read_number(&partition, &text, INT32_MAX);
            card_add_partition(card, priority, (int32_t)partition);
        }
    }
    return whole;
}

void card_free(struct card *card) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        free(card->lanes[priority].partitions);
    }
    *card = (struct card){0};
}
