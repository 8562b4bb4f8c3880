/* What the namespace's leading worker does for models whose own workers are down: it measures their queues,
 * so that an autoscaler can start from none, and it answers the jobs of those that are retired. */
#pragma once

#include "fleet/heartbeat_script.h"
#include "transport/kafka/intake/intake.h"
#include "transport/kafka/work/work.h"

struct leader_tasks;

/* It acts whenever the intake leads. Of `work` it uses the cancels and the stream interval. All outlive it.
 */
struct leader_tasks *leader_tasks_new(const struct kafka_link *link,
                                      const struct registry_client *registry_client,
                                      const struct intake *intake, const struct work_settings *work);

/* Stops answering for a model that has been restored, or has a worker again. */
void leader_tasks_note_change(struct leader_tasks *leader_tasks);

/* NULL unless it leads, and has measured. Valid until the loop goes on. */
const struct measured_queues *leader_tasks_queues(const struct leader_tasks *leader_tasks);

void leader_tasks_leave(struct leader_tasks *leader_tasks);
bool leader_tasks_has_left(const struct leader_tasks *leader_tasks);

/* After it has left. */
void leader_tasks_free(struct leader_tasks *leader_tasks);
