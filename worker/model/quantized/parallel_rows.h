/* Converting a large matrix on several threads. They last for one call, and unlike the CPU back end's they
 * keep the caller's floating-point mode, so the result does not depend on which one takes a row. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Does the rows from `first` up to `end`, while other threads do others. */
typedef bool parallel_rows_function(const void *task, size_t first, size_t end);

/* Returns when all are done: true if every call returned true. `row_elements` says how much work a row is. */
bool parallel_rows(parallel_rows_function *function, const void *task, size_t rows, size_t row_elements);
