/* Qwen4's gated residual. A sublayer's input is the mean of the normed streams, each column through a gate of
 * low rank. Each stream gets the result through one more gate. There are no other norms. */
#include "model/layers/residual.h"

enum weight_slot {
    NORM,
    DOWN, /* and, but for the head, the gates of the result */
    UP
};
enum activation_slot {
    NORMED,
    HEAD_GAINS,
    LOW_RANK,
    GATES
};

static const char *const MODULE_NAMES[] = {
    [READER_MIXER] = "attn_hyper_connection",
    [READER_MLP] = "mlp_hyper_connection",
    [READER_HEAD] = "hyper_connection_mixer",
};

static bool read_config(struct stream_config *config, const json_t *settings, struct error *error) {
    return setting_read_size(&config->count, settings, "hc_count", MAX_STREAMS, error) &&
           setting_read_multiple(&config->rank, settings, "hc_lowrank", MAX_WIDTH, WIDTH_MULTIPLE, error);
}

static void map_weights(struct weight_walk *walk, struct stream_weights *weights, enum stream_reader reader) {
    const struct stream_config *config = &walk->config->streams;
    int width = streams_width(walk->config);
    const char *inject = reader == READER_HEAD ? NULL : "block_inject_weight";
    size_t outer = weight_walk_enter(walk, MODULE_NAMES[reader]);
    weight_map_norm(walk, &weights->slots[NORM], "hc_norm", width);
    weight_map_linear(walk, &weights->slots[DOWN],
                      MODULES({"input_mix_weight_down", config->rank}, {inject, config->count}), width,
                      false);
    weight_map_linear(walk, &weights->slots[UP], MODULES({"input_mix_weight_up", width}), config->rank,
                      false);
    weight_walk_leave(walk, outer);
}

static void make_activations(struct forward_setup *setup, struct row_state *rows, enum extent extent) {
    const struct stream_config *config = &setup->forward->config->streams;
    int width = streams_width(setup->forward->config);
    struct activation **own = rows->scratch;
    rows->gains = forward_activation(setup, "gains", extent, config->rank + config->count, PRECISION_F32);
    own[NORMED] = forward_activation(setup, "normed streams", extent, width, PRECISION_OPERAND);
    own[HEAD_GAINS] = forward_activation(setup, "gains", extent, extent == EXTENT_OUTPUTS ? config->rank : 0,
                                         PRECISION_F32);
    own[LOW_RANK] = forward_activation(setup, "low-rank gates", extent, config->rank, PRECISION_OPERAND);
    own[GATES] = forward_activation(setup, "stream gates", extent, width, PRECISION_F32);
}

static void read_streams(const struct forward *forward, struct step *step, const struct row_state *rows,
                         const struct stream_weights *weights, const struct module_weights *norm,
                         enum stream_reader reader) {
    (void)norm;
    const struct backend_ops *ops = forward->ops;
    const struct model_config *config = forward->config;
    struct activation *const *own = rows->scratch;
    struct activation *gains = reader == READER_HEAD ? own[HEAD_GAINS] : rows->gains;
    float share = 1 / (float)config->streams.count;
    ops->norm(step, own[NORMED], rows->streams,
              &(struct norm){weights->slots[NORM].weight, .epsilon = config->norm_epsilon,
                             .group = config->hidden_size});
    forward_linear(forward, step, gains, own[NORMED], &weights->slots[DOWN], EPILOGUE_STORE);
    ops->elementwise(step, own[LOW_RANK],
                     &(struct elementwise){.a = {gains}, .function = FUNCTION_SILU, .inner = share});
    forward_linear(forward, step, own[GATES], own[LOW_RANK], &weights->slots[UP], EPILOGUE_STORE);
    ops->elementwise(
        step, own[GATES],
        &(struct elementwise){
            .a = {own[GATES]}, .b = {own[NORMED]}, .function = FUNCTION_SIGMOID, .factor = share});
    ops->mix_streams(step, rows->normed, &(struct stream_mixing){own[GATES], config->streams.count});
}

static void write_streams(const struct forward *forward, struct step *step, const struct row_state *rows) {
    const struct model_config *config = forward->config;
    const struct elementwise injection = {
        .a = {rows->gains, config->streams.rank, config->hidden_size, 1, .broadcasts = true},
        .b = {rows->residual, .run = config->hidden_size},
        .function = FUNCTION_SIGMOID,
        .inner = 1 / (float)config->streams.count,
        .factor = 2,
        .adds = true,
    };
    forward->ops->elementwise(step, rows->streams, &injection);
}

const struct residual_kind GATED_RESIDUAL = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .read = read_streams,
    .write = write_streams,
};
