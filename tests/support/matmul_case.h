/* One matmul on random values, compared with a plain reference, and with itself in smaller batches. */
#pragma once

#include "tests/support/random_matrix.h"

enum {
    MOST_CASE_TERMS = 6
};

struct case_term {
    int adapter; /* from 1; a list of terms ends with 0, and has each adapter's together */
    int first_output;
    int outputs;
    int rank;
};

struct matmul_shape {
    int rows;
    int inputs; /* these two of each head, if there are heads */
    int outputs;
    enum epilogue epilogue;
    bool has_bias;
    struct matrix_type type;
    bool stores_operands;
    int heads;
    enum extent extent;
    struct case_term terms[MOST_CASE_TERMS + 1];
    bool stores_either; /* into PRECISION_EITHER */
};

/* Returns a hash of all their results. */
uint64_t matmul_cases_check(const struct subject *subject, const struct matmul_shape *shapes, size_t count);
