/* A fresh back end with seeded inputs, for the checks of backend_checks.h. Any failure fails the test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/support/backend_checks.h"

struct backend_rig {
    struct backend *backend;
    const struct backend_ops *ops;
    uint64_t random;
    uint64_t hash; /* of everything read from the back end */
};

/* Loads nothing, and leaves `reserve` to backend_rig_reserve, which follows the weights. */
struct backend_rig backend_rig_open(const struct subject *subject, uint64_t seed);
void backend_rig_reserve(struct backend_rig *rig, int rows, int spans, int positions);
/* A pool of `layers` alike, in one group. */
struct kv_pool *backend_rig_pool(struct backend_rig *rig, const struct kv_shape *shape, int layers,
                                 int block_count);
/* Returns the hash. */
uint64_t backend_rig_close(struct backend_rig *rig);

uint64_t backend_rig_mix(uint64_t hash, const void *data, size_t size);

int backend_rig_random_below(struct backend_rig *rig, int limit);
/* Evenly spread from -limit to limit. The caller frees them. */
float *backend_rig_random_values(struct backend_rig *rig, size_t count, float limit);

/* The nearest value of the operand type, and the most that this rounding can change a value, as a share. */
float backend_rig_round(const struct backend_rig *rig, double value);
double backend_rig_operand_error(const struct backend_rig *rig);

struct weight *backend_rig_weight(struct backend_rig *rig, enum weight_kind kind, const struct tensor *parts,
                                  int part_count);
struct weight *backend_rig_vector(struct backend_rig *rig, const float *values, int count);
struct activation *backend_rig_activation(struct backend_rig *rig, enum extent extent, int width,
                                          enum precision precision);

/* Submits a forward pass. */
void backend_rig_run(struct backend_rig *rig, const struct batch *batch, forward_pass *pass, void *model);
/* The same, for rows that are token 0 at the start of one sequence, in block 0. */
void backend_rig_run_rows(struct backend_rig *rig, int rows, forward_pass *pass, void *model);

/* The caller frees the values. */
float *backend_rig_read(struct backend_rig *rig, const struct activation *activation, int rows, int width);

/* Unlike cmocka's comparison, this fails on NaN. */
#define assert_near(actual, expected, tolerance)                                                             \
    backend_rig_assert_near(actual, expected, tolerance, __FILE__, __LINE__)
void backend_rig_assert_near(double actual, double expected, double tolerance, const char *file, int line);
