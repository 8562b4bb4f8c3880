/* The invariant checker. It reads every stream as it is written, by the exact reader's rule, and compares it
 * with what was requested and what was injected. It shares no code with the workers' own reader. Any
 * violation ends the run. */
#pragma once

#include "tests/simulator/clients.h"

extern const struct cluster_observer CHECKER;

void checker_reset(void);

void checker_note_submission(const struct client_job *job, uint64_t seed, int variant, bool has_progress);
void checker_note_error(const char *line);
void checker_note_fewer_partitions(const struct topic *topic);

/* Whether it has been taken over, and has not ended. */
bool checker_is_fenced(const struct client_job *job);

/* A job that has neither ended nor been reported as lost; or NULL. */
const struct client_job *checker_awaited_job(bool with_reply_topic);

/* What keeps the run from being over, for the caller to free; or NULL. */
char *checker_unfinished(void);

/* Once the run is over. */
void checker_finish(void);
