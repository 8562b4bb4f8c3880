/* The workers, each the real Kafka transport in a process of its own, and whoever restarts them. */
#pragma once

#include "tests/simulator/clients.h"

void fleet_reset(void);

/* Any worker that is alive, or NULL. */
struct process *fleet_pick(void);

/* Of those that have not been told to stop. */
struct process *fleet_oldest(void);

void fleet_each(void (*visit)(struct process *process));

/* Changes how many workers are kept running, within bounds. */
void fleet_resize(int change);

/* While it is set, no worker is started. */
void fleet_hold(bool held);

void fleet_terminate(struct process *process);

/* Stops every worker for good, at a time when nothing should keep one from stopping in order. */
void fleet_shut_down(void);
bool fleet_is_down(void);

/* When a worker last logged an error, and with `counted` also counted a lost job; 0 if none has. */
int64_t fleet_last_alarm_us(bool counted);

/* How often a worker vanished from the work group for a reason other than a job. */
int fleet_accidents(void);

/* For the fakes, about the running worker. */
void fleet_note_error(const char *line);
_Noreturn void fleet_die_of(const struct client_job *job);
void fleet_evict(const struct client_job *job);
