/* What the namespace's leading worker does for models whose own workers are down: it measures their queues,
 * so that an autoscaler can start from none, and it answers the jobs of those that are retired. */
#pragma once

#include "fleet/roster.h"
#include "transport/kafka/intake/intake.h"
#include "transport/kafka/work/work.h"

struct steward;

/* It acts whenever the intake leads. Of `work` it uses the cancels and the stream interval. All outlive it.
 */
struct steward *steward_new(const struct kafka_link *link, const struct catalog *catalog,
                            const struct intake *intake, const struct work_settings *work);

/* Stops answering for a model that has been restored, or has a worker again. */
void steward_note_change(struct steward *steward);

/* NULL unless it leads, and has measured. Valid until the loop goes on. */
const struct measured_queues *steward_queues(const struct steward *steward);

void steward_leave(struct steward *steward);
bool steward_has_left(const struct steward *steward);

/* After it has left. */
void steward_free(struct steward *steward);
