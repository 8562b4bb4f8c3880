/* GEMMs, as an ISA's `multiply` takes them, and the memory that they work in. */
#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/step.h"

/* Sorting rows by the weights that they need: their adapter's, or each of their experts'. */

enum {
    MAX_GROUPS = MAX_EXPERTS
};

/* Each row has the same number of entries, and each entry gets a slot. A group's slots are consecutive,
 * and in the order of their rows. */
struct grouping {
    int32_t *groups;                /* [entry] */
    int32_t *slots;                 /* [entry] */
    int32_t *sources;               /* [slot] the row */
    int32_t starts[MAX_GROUPS + 1]; /* each group's first slot, and then the end of the last */
    struct scratch scratch;
};

/* Makes room. The caller then fills `groups`, and calls grouping_sort. */
void grouping_begin(struct grouping *grouping, int entries);
void grouping_sort(struct grouping *grouping, int group_count, int rows, int entries_per_row);

static inline int grouping_size(const struct grouping *grouping, int group) {
    return grouping->starts[group + 1] - grouping->starts[group];
}

/* The first of a group's slots whose row is not before `row`, or the end of the group. */
static inline int grouping_slot_from(const struct grouping *grouping, int group, int row) {
    int low = grouping->starts[group];
    int high = grouping->starts[group + 1];
    while (low < high) {
        int middle = (low + high) / 2;
        if (grouping->sources[middle] < row) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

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
    const float *bias;                     /* or NULL. A gated weight has the gate's, and then up's */
    const struct gate_clamp *clamp;        /* or NULL */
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
void gemm_state_free(struct gemm_state *state);

/* Computes a matmul of the step's rows, with their adapters' terms. */
void gemm_run(struct gemm_state *state, const struct step *step, struct gemm *gemm);
