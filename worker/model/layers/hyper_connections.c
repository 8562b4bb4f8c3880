/* DeepSeek V4's manifold-constrained hyper-connections (mHC): one small projection of all the streams weighs
 * them for a sublayer's input, deals out its result, and mixes them with each other. */
#include <stdio.h>

#include "model/layers/residual.h"

enum {
    MAX_ITERATIONS = 1000
};

enum weight_slot {
    PROJECTION,
    SCALES,
    BASE
};
enum activation_slot {
    FLAT,
    PROJECTED,
    HEAD_PROJECTED,
    HEAD_GAINS
};

static const char *const STEMS[] = {
    [READER_MIXER] = "hc_attn", [READER_MLP] = "hc_ffn", [READER_HEAD] = "hc_head"};

static int gain_count(int streams) {
    return (2 + streams) * streams;
}

static bool read_config(struct stream_config *config, const json_t *settings, struct error *error) {
    return setting_read_size(&config->count, settings, "hc_mult", MAX_STREAMS, error) &&
           setting_read_size(&config->iterations, settings, "hc_sinkhorn_iters", MAX_ITERATIONS, error) &&
           setting_read_factor(&config->epsilon, settings, "hc_eps", error);
}

static void map_weights(struct weight_walk *walk, struct stream_weights *weights, enum stream_reader reader) {
    int count = walk->config->streams.count;
    int outputs = reader == READER_HEAD ? count : gain_count(count);
    const char *stem = STEMS[reader];
    char projection[LINEAR_NAME_SIZE / 2];
    snprintf(projection, sizeof projection, "%s_fn", stem);
    weight_map_matrix(walk,
                      (struct weight_mapping){&weights->slots[PROJECTION].weight, WEIGHT_MATRIX,
                                              ROLE_BARE_MATRIX, streams_width(walk->config)},
                      MODULES({projection, outputs}));
    weight_map_vector(walk, &weights->slots[SCALES].weight, ROLE_PLAIN_SCALE,
                      MODULES({stem, reader == READER_HEAD ? 1 : 3}), "_scale");
    weight_map_vector(walk, &weights->slots[BASE].weight, ROLE_BIAS, MODULES({stem, outputs}), "_base");
}

static void make_activations(struct forward_setup *setup, struct row_state *rows, enum extent extent) {
    const struct model_config *config = setup->forward->config;
    int count = config->streams.count;
    int for_head = extent == EXTENT_OUTPUTS ? count : 0;
    struct activation **own = rows->scratch;
    rows->gains = forward_activation(setup, "gains", extent, gain_count(count), PRECISION_F32);
    own[FLAT] = forward_activation(setup, "normed streams", extent, streams_width(config), PRECISION_OPERAND);
    own[PROJECTED] = forward_activation(setup, "raw gains", extent, gain_count(count), PRECISION_F32);
    own[HEAD_PROJECTED] = forward_activation(setup, "raw gains", extent, for_head, PRECISION_F32);
    own[HEAD_GAINS] = forward_activation(setup, "gains", extent, for_head, PRECISION_F32);
}

static void read_streams(const struct forward *forward, struct step *step, const struct row_state *rows,
                         const struct stream_weights *weights, const struct module_weights *norm,
                         enum stream_reader reader) {
    const struct backend_ops *ops = forward->ops;
    const struct stream_config *config = &forward->config->streams;
    const struct module_weights *own = weights->slots;
    struct activation *projected = rows->scratch[reader == READER_HEAD ? HEAD_PROJECTED : PROJECTED];
    struct activation *gains = reader == READER_HEAD ? rows->scratch[HEAD_GAINS] : rows->gains;
    ops->norm(step, rows->scratch[FLAT], rows->streams,
              &(struct norm){.epsilon = forward->config->norm_epsilon});
    forward_linear(forward, step, projected, rows->scratch[FLAT], &own[PROJECTION], EPILOGUE_STORE);
    ops->weigh_streams(step, gains,
                       &(struct stream_weighing){projected, own[SCALES].weight, own[BASE].weight,
                                                 config->count, config->iterations, config->epsilon});
    ops->mix_streams(step, rows->residual, &(struct stream_mixing){rows->streams, config->count, gains});
    forward_norm(forward, step, rows->normed, rows->residual, norm);
}

static void write_streams(const struct forward *forward, struct step *step, const struct row_state *rows) {
    int count = forward->config->streams.count;
    const struct stream_mixing mixing = {.streams = rows->streams,
                                         .count = count,
                                         .weights = rows->gains,
                                         .first_weight = 2 * count,
                                         .branch = rows->residual,
                                         .first_gain = count};
    forward->ops->mix_streams(step, rows->streams, &mixing);
}

const struct residual_kind HYPER_CONNECTIONS = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .read = read_streams,
    .write = write_streams,
};
