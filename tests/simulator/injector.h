/* The fault injector, for faults that are scheduled in time rather than tied to a message. */
#pragma once

#include <stdbool.h>

/* Plans the scenario's faults. After clients_reset. */
void injector_reset(void);

/* A fault often follows at once, while partitions and jobs are being taken over. */
void injector_note_rebalance(void);

/* Whether the last has passed, and every worker and broker is back; the reply outage aside. */
bool injector_is_done(void);

void injector_end_reply_outage(void);
