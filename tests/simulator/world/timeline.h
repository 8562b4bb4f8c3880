/* Simulated time, and the processes that live in it. Time jumps from one timer to the next. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MS INT64_C(1000)
#define SECOND (1000 * MS)

/* The true Unix time at which every run begins. */
#define START_US (INT64_C(1800000000) * SECOND)

enum interruption {
    INTERRUPT_CRASH,
    INTERRUPT_FREEZE,
};

/* What a worker's code runs on. Its memory is never reclaimed, so nothing need be undone when it dies. */
struct process {
    char name[16];
    bool dead;
    int64_t wakes_us;      /* it is frozen until then */
    int64_t reconnects_us; /* it reaches no broker until then */
    int64_t skew_us;       /* of its Unix clock */

    int calls_left; /* unless 0, the number of fault points until it is interrupted */
    enum interruption interruption;
    int64_t freeze_us;

    int64_t expelled_us; /* when it last lost its place in the work group; 0 if it never has */
    int expulsions;
};

/* Zeroed but for the last three fields, it is idle. */
struct timer {
    int64_t due_us;
    uint64_t order;
    size_t slot;
    struct process *process; /* NULL for what happens outside the workers */
    void (*run)(void *context);
    void *context;
};

void timeline_reset(void);

/* Runs the next timer. Those of a dead process never run, and those of a frozen one wait. */
void timeline_step(void);

/* True Unix time, which is the brokers' too. */
int64_t now_us(void);

/* Makes it run in `delay_us`, unless it is due sooner. */
void timer_set(struct timer *timer, int64_t delay_us);
void timer_cancel(struct timer *timer);

/* A timer that runs once and cannot be cancelled. */
void timeline_after(int64_t delay_us, struct process *process, void (*run)(void *), void *context);

/* Whose timer is running, or NULL. */
struct process *process_running(void);

/* Ends the running process where it stands. */
_Noreturn void process_exit(void);

/* Every fake calls this before it acts for a worker, so that a fault can fall between any two calls. */
void process_fault_point(void);
