/* A fresh back end with seeded inputs, for the checks of backend_checks.h. Any failure fails the test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/support/backend_checks.h"

struct trial {
    struct backend *backend;
    const struct backend_ops *ops;
    uint64_t random;
    uint64_t hash; /* of everything read from the back end */
};

/* Loads nothing, and leaves `reserve` to trial_reserve, which follows the weights. */
struct trial trial_open(const struct subject *subject, uint64_t seed);
void trial_reserve(struct trial *trial, int rows, int spans, int positions);
/* Returns the hash. */
uint64_t trial_close(struct trial *trial);

uint64_t trial_mix(uint64_t hash, const void *data, size_t size);

int trial_random_below(struct trial *trial, int limit);
/* Evenly spread from -limit to limit. The caller frees them. */
float *trial_random_values(struct trial *trial, size_t count, float limit);

/* The nearest value of the operand type, and the most that this rounding can change a value, as a share. */
float trial_round(const struct trial *trial, double value);
double trial_operand_error(const struct trial *trial);

struct weight *trial_weight(struct trial *trial, enum weight_kind kind, const struct tensor *parts,
                            int part_count);
struct weight *trial_vector(struct trial *trial, const float *values, int count);
struct activation *trial_activation(struct trial *trial, enum extent extent, int width,
                                    enum precision precision);

/* Submits a forward pass. */
void trial_run(struct trial *trial, const struct batch *batch, forward_pass *pass, void *model);
/* The same, for rows that are token 0 at the start of one sequence, in block 0. */
void trial_run_rows(struct trial *trial, int rows, forward_pass *pass, void *model);

/* The caller frees the values. */
float *trial_read(struct trial *trial, const struct activation *activation, int rows, int width);

/* Unlike cmocka's comparison, this fails on NaN. */
#define assert_near(actual, expected, tolerance)                                                             \
    trial_assert_near(actual, expected, tolerance, __FILE__, __LINE__)
void trial_assert_near(double actual, double expected, double tolerance, const char *file, int line);
