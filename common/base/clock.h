#pragma once

#include <stdint.h>

/* For durations: never goes back. */
int64_t clock_monotonic_us(void);
int64_t clock_monotonic_ms(void);

/* For times that other machines read. */
int64_t clock_unix_us(void);
int64_t clock_unix_ms(void);

/* The processor time that the calling thread has used. */
int64_t clock_thread_us(void);
