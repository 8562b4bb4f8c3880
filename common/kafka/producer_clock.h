/* Learning the brokers' clock from the times that they give our records. */
#pragma once

#include <stdint.h>

/* The brokers' clock less ours: `offset_ms` so far, or a better value. A record that was sent `round_trip_ms`
 * ago has been acknowledged now, with a time that is `ahead_ms` past our clock's. The result changes seldom,
 * and is 0 while the clocks agree to about a quarter of a second. */
int64_t producer_clock_adjust(int64_t offset_ms, int64_t ahead_ms, int64_t round_trip_ms);
