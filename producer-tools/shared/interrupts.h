/* Ctrl-C and its like, taken when a tool is able to act on them. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Holds back the signals that would end the process, but not one that it was told to ignore (nohup).
 * SIGINT always counts, since a script's shell ignores it for every background command. */
sigset_t interrupts_hold(void);

/* Whether one has come since the last call. */
bool interrupts_take(const sigset_t *held);
