/* What the namespace's leader does for models that have no live worker. It measures their consumer lag, so
 * that an autoscaler can scale from zero, and it rejects the jobs of retired models. The leader is the worker
 * that owns partition 0 of the requests topic. */
#pragma once

#include "fleet/heartbeat.h"
#include "transport/kafka/intake/intake.h"
#include "transport/kafka/work/work.h"

struct leader_tasks;

/* Acts only while `intake` is the leader. Of `work` it uses the cancels and the stream interval. All the
 * arguments outlive it. */
struct leader_tasks *leader_tasks_new(const struct kafka_link *link,
                                      const struct registry_client *registry_client,
                                      const struct intake *intake, const struct work_settings *work);

/* Call it when the registry changes: a retired model may have been restored, or have a worker again. */
void leader_tasks_note_change(struct leader_tasks *tasks);

/* NULL unless this worker is the leader, and has measured. Valid until control returns to the event loop. */
const struct measured_queues *leader_tasks_queues(const struct leader_tasks *tasks);

void leader_tasks_leave(struct leader_tasks *tasks);
bool leader_tasks_has_left(const struct leader_tasks *tasks);

/* After it has left. */
void leader_tasks_free(struct leader_tasks *tasks);
