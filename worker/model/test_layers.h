/* The self-test's models. Each is a single layer with random weights, of one kind that the real model has. */
#pragma once

#include "model/forward.h"
#include "model/model.h"

enum {
    TEST_BLOCK_SIZE = 16,
    PREFIX_BLOCKS = 17, /* more than one of attention's splits */
    PROBE_POSITION = PREFIX_BLOCKS * TEST_BLOCK_SIZE,
    PROMPT_ROWS = PROBE_POSITION + 1,
    MOST_COPIES = 40, /* of the probe row, in a decode batch */
    MOST_TEST_LAYERS = 16,
    /* The pool has these for each of two groups, and then states: before the probe row, and after each copy.
     */
    GROUP_BLOCKS = PREFIX_BLOCKS + MOST_COPIES,
    TEST_STATES = 1 + MOST_COPIES,
};

/* One of those models, on one back end. */
struct test_layer {
    struct backend *backend;
    int adapter; /* of every row */
    int state_blocks;
    struct model_config config;
    struct weights weights;
    struct forward forward;
};

struct test_layers {
    struct test_layer subjects[MOST_TEST_LAYERS];
    struct test_layer references[MOST_TEST_LAYERS]; /* with the same weights */
    int count;
    struct host_experts *host;
};

/* The arguments are self_test_run's. Another seed gives other weights. */
struct test_layers *test_layers_new(struct backend *subject, struct backend *reference,
                                    const struct model_config *config, const struct model_settings *settings,
                                    uint32_t seed, struct error *error);
void test_layers_free(struct test_layers *layers);
