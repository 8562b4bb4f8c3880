/* GEMMs, as an ISA's `multiply` takes them, and the memory that they work in. */
#pragma once

#include "kernels/cpu/grouping.h"
#include "kernels/cpu/step.h"

/* LoRA's shrink: each row of one GEMM times its adapter's `a`. */
struct lora_shrink {
    struct grouping by_adapter;
    struct activation shrunk;   /* operands [slot] */
    int adapters[MAX_ADAPTERS]; /* those that have rows, and terms for this weight */
    int adapter_count;
    struct scratch scratch;
};

struct gemm {
    struct activation out;
    struct activation in;
    const int32_t *sources; /* [rows] the row of `in` for each row of `out`; NULL for the same one */
    const struct weight *weight;
    const float *bias;
    const struct lora_shrink *lora_shrink; /* NULL if no adapter applies */
    enum epilogue epilogue;
    int rows;

    /* How `multiply` has cut it up. */
    int block_count;
    int first_item;
};

/* A thread's own memory. */
struct gemm_scratch {
    struct scratch copy; /* of a block of rows: gathered, or quantized */
    void *rows;          /* in the copy, if one is needed */
    uint64_t loop;       /* the loop, and the first item of the block, that `rows` are for */
    int first_item;
    struct scratch widened; /* a panel: of FP8, or one that is not packed yet */
    struct scratch terms;   /* what adapters add to an item */
    char gap[2 * LINE_BYTES];
};

struct gemm_state {
    const struct isa *isa;
    struct threads *threads;
    struct gemm_scratch *thread_scratch; /* [threads] */
    struct lora_shrink lora_shrink;
    struct gemm gemms[MAX_GROUPS]; /* for whoever calls `multiply` with several */
    uint64_t loops;
};

struct gemm_state gemm_state_new(const struct isa *isa, struct threads *threads);
void gemm_state_free(struct gemm_state *gemm_state);

/* Computes a matmul of the step's rows, with their adapters' terms. */
void gemm_run(struct gemm_state *gemm_state, const struct step *step, struct gemm *gemm);
