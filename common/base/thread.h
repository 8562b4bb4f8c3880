/* Starting threads. They leave signals to the main thread. `name` shows in top; at most 15 bytes. */
#pragma once

#include <pthread.h>

/* Returns 0, or the number of the error. */
int thread_try_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* For the few threads that the process cannot do without: if the system refuses, it says so and aborts. */
void thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
