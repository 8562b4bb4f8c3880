/* Matrix products, as a path's `multiply` takes them, and the memory that they work in. */
#pragma once

#include "kernels/cpu/grouping.h"
#include "kernels/cpu/step.h"

/* The first half of the adapters' terms, for the rows of one product. */
struct reductions {
    struct grouping by_adapter;
    struct activation reduced;  /* operands [slot] */
    int adapters[MAX_ADAPTERS]; /* those that have rows, and terms for this weight */
    int adapter_count;
    struct scratch scratch;
};

struct product {
    struct activation out;
    struct activation in;
    const int32_t *sources; /* [rows] the row of `in` for each row of `out`; NULL for the same one */
    const struct weight *weight;
    const float *bias;
    const struct reductions *reductions; /* NULL if no adapter applies */
    enum epilogue epilogue;
    int rows;

    /* How `multiply` has cut it up. */
    int block_count;
    int first_item;
};

/* A thread's own memory. */
struct bench {
    struct scratch copy; /* of a block of rows: gathered, or quantized */
    void *rows;          /* in the copy, if one is needed */
    uint64_t loop;       /* the loop, and the first item of the block, that `rows` are for */
    int first_item;
    struct scratch widened; /* a panel: of FP8, or one that is not packed yet */
    struct scratch terms;   /* what adapters add to an item */
    char gap[2 * LINE_BYTES];
};

struct multiplier {
    const struct path *path;
    struct threads *threads;
    struct bench *benches; /* [threads] */
    struct reductions reductions;
    struct product products[MAX_GROUPS]; /* for whoever calls `multiply` with several */
    uint64_t loops;
};

struct multiplier multiplier_new(const struct path *path, struct threads *threads);
void multiplier_free(struct multiplier *multiplier);

/* Computes a product of the step's rows, with their adapters' terms. */
void multiplier_run(struct multiplier *multiplier, const struct step *step, struct product *product);
