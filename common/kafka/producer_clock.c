#include "kafka/producer_clock.h"

#include <stdbool.h>

#include "base/memory.h"

enum {
    PROMPT_MS = 200,
    TOLERANCE_MS = 250
};

int64_t producer_clock_adjust(int64_t offset_ms, int64_t ahead_ms, int64_t round_trip_ms) {
    /* The broker read its clock at some time during the round trip. */
    int64_t least_ms = ahead_ms;
    int64_t most_ms = ahead_ms + round_trip_ms;
    bool is_prompt = round_trip_ms <= PROMPT_MS;
    if (is_prompt && llabs(least_ms + round_trip_ms / 2) <= TOLERANCE_MS / 2) {
        return 0;
    }
    /* A slow report moves the offset only if it rules the old one out, and then as little as it must. */
    bool fits = offset_ms >= least_ms - TOLERANCE_MS && offset_ms <= most_ms + TOLERANCE_MS;
    return fits ? offset_ms : MIN(MAX(offset_ms, least_ms), most_ms);
}
