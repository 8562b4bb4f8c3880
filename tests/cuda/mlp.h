/* The operations from one attention to the next, on random weights: norm, gate, down, norm and QKV. */
#pragma once

#include "base/memory.h"
#include "tests/cuda/subjects.h"
#include "tests/support/random_matrix.h"

enum {
    MLP_ROWS = 40,
    MLP_QKV = 48,
    MLP_OPERATIONS = 5
};

/* A graph would replay the same operations for any range of them. */
static const struct subject EAGER_F16 = {
    make_cuda, &(struct cuda_settings){0, DTYPE_F16, TEST_MEMORY_SHARE, .eager = true, .quiet = true}};

struct mlp_shape {
    int hidden;
    int intermediate;
    struct matrix_type type;
    bool has_biases; /* the norm, down and QKV */
};

struct mlp {
    struct backend_rig rig;
    struct mlp_shape shape;
    float *start; /* of the residual */
    struct norm norm;
    struct weight *gate_up;
    struct weight *down;
    struct weight *to_qkv;
    struct weight *qkv_bias;
    struct activation *residual;
    struct activation *normed;
    struct activation *activated;
    struct activation *qkv;
    int first_operation;
    int end_operation;
};

static inline size_t mlp_total_width(const struct mlp *mlp) {
    return 2 * mlp->shape.hidden + mlp->shape.intermediate + MLP_QKV;
}

static inline struct weight *mlp_matrix(struct mlp *mlp, enum weight_kind kind, int rows, int columns) {
    struct random_matrix matrix = random_matrix_new(&mlp->rig, mlp->shape.type, rows, columns, 0.125F);
    struct weight *weight = random_matrix_load(&mlp->rig, &matrix, kind, 2);
    random_matrix_free(&matrix);
    return weight;
}

static inline struct mlp mlp_load(const struct subject *subject, struct mlp_shape shape) {
    struct mlp mlp = {backend_rig_open(subject, shape.hidden), shape};
    struct backend_rig *rig = &mlp.rig;
    mlp.start = backend_rig_random_values(rig, (size_t)MLP_ROWS * shape.hidden, 1);
    mlp.norm =
        (struct norm){backend_rig_vector(rig, mlp.start + 1, shape.hidden),
                      shape.has_biases ? backend_rig_vector(rig, mlp.start + 2, shape.hidden) : NULL, 1e-5F};
    mlp.gate_up = mlp_matrix(&mlp, WEIGHT_GATED, 2 * shape.intermediate, shape.hidden);
    mlp.down = mlp_matrix(&mlp, WEIGHT_MATRIX, shape.hidden, shape.intermediate);
    mlp.to_qkv = mlp_matrix(&mlp, WEIGHT_MATRIX, MLP_QKV, shape.hidden);
    mlp.qkv_bias = shape.has_biases ? backend_rig_vector(rig, mlp.start + 3, MLP_QKV) : NULL;
    return mlp;
}

static inline void mlp_prepare(struct mlp *mlp) {
    struct backend_rig *rig = &mlp->rig;
    backend_rig_reserve(rig, MLP_ROWS, 1, MLP_ROWS);
    mlp->residual = backend_rig_activation(rig, EXTENT_ROWS, mlp->shape.hidden, PRECISION_F32);
    mlp->normed = backend_rig_activation(rig, EXTENT_ROWS, mlp->shape.hidden, PRECISION_OPERAND);
    mlp->activated = backend_rig_activation(rig, EXTENT_ROWS, mlp->shape.intermediate, PRECISION_OPERAND);
    mlp->qkv = backend_rig_activation(rig, EXTENT_ROWS, MLP_QKV, PRECISION_EITHER);
}

static inline struct mlp mlp_open(const struct subject *subject, struct mlp_shape shape) {
    struct mlp mlp = mlp_load(subject, shape);
    mlp_prepare(&mlp);
    return mlp;
}

/* Returns the rig's hash. */
static inline uint64_t mlp_close(struct mlp *mlp) {
    free(mlp->start);
    return backend_rig_close(&mlp->rig);
}

static inline void mlp_pass(void *context, struct step *step) {
    const struct mlp *mlp = context;
    const struct backend_ops *ops = mlp->rig.ops;
    for (int operation = mlp->first_operation; operation < mlp->end_operation; operation++) {
        if (operation == 0 || operation == 3) {
            ops->norm(step, mlp->normed, mlp->residual, &mlp->norm);
        } else if (operation == 1) {
            ops->matmul(step, mlp->activated, mlp->normed, mlp->gate_up, NULL, EPILOGUE_SILU_GATE);
        } else if (operation == 2) {
            ops->matmul(step, mlp->residual, mlp->activated, mlp->down, mlp->norm.bias, EPILOGUE_ADD);
        } else {
            ops->matmul(step, mlp->qkv, mlp->normed, mlp->to_qkv, mlp->qkv_bias, EPILOGUE_STORE);
        }
    }
}

/* One pass of some operations, on a back end without graphs. The first one starts from the same residual each
 * time. */
static inline void mlp_run(struct mlp *mlp, int rows, int first_operation, int end_operation) {
    struct backend *backend = mlp->rig.backend;
    if (first_operation == 0) {
        backend->ops->write(backend, mlp->residual, mlp->start, rows);
    }
    mlp->first_operation = first_operation;
    mlp->end_operation = end_operation;
    backend_rig_run_rows(&mlp->rig, rows, mlp_pass, mlp);
}
