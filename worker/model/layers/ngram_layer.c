/* Qwen4's per-layer embeddings (PLE). The n-grams that end at a row give a value, and a key for each stream.
 * A stream gets as much of the value as it matches its key, and a convolution of that over earlier rows. */
#include "base/memory.h"
#include "model/layers/residual.h"

enum {
    MAX_TABLE_ROWS = 1 << 30
};

enum weight_slot {
    TABLE,
    KEYS_AND_VALUE,
    KEY_NORM,
    QUERY_NORM,
    CONVOLUTION_NORM,
    TAPS
};
enum activation_slot {
    EMBEDDED,
    ROUNDED,
    PROJECTED,
    QUERIES, /* and then the gated values */
    MATCHES,
    CONVOLVED
};
/* After the mixer's. */
enum state_slot {
    HISTORY = 2,
    TOKENS
};

static bool is_prime(int64_t number) {
    for (int64_t divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0) {
            return false;
        }
    }
    return number > 1;
}

/* Output `index` of SplitMix64, from 0. */
static uint64_t split_mix(uint64_t seed, int index) {
    uint64_t value = seed + 0x9E3779B97F4A7C15 * (uint64_t)(index + 1);
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

/* The heads of all tables together have the primes from `least_rows` on. */
static void fill_hash(struct model_config *config, int table, int least_rows, int seed) {
    const uint64_t seed_step = 10007;
    struct ngram_hash *hash = &config->ngrams.hashes[table];
    uint64_t half_bound = (uint64_t)(INT64_MAX / config->vocabulary_size / 2);
    for (int i = 0; i < hash->size; i++) {
        hash->multipliers[i] = (int64_t)(2 * (split_mix(seed + seed_step * table, i + 1) % half_bound) + 1);
    }
    int64_t rows = table > 0 ? hash[-1].head_rows[hash->heads - 1] : least_rows - 1;
    for (int head = 0; head < hash->heads; head++) {
        do {
            rows++;
        } while (!is_prime(rows));
        hash->head_rows[head] = rows;
    }
}

static bool read_separator(int *out, const struct model_config *config, const json_t *settings,
                           struct error *error) {
    const json_t *given = setting_get(settings, "eos_token_id");
    const json_t *first = json_is_array(given) ? json_array_get(given, 0) : given;
    json_int_t token = json_is_integer(first) ? json_integer_value(first) : -1;
    *out = (int)token;
    return (token >= 0 && token < config->vocabulary_size) ||
           error_set(error, ERROR_SETUP, "ple_layer_ids needs an eos_token_id that is in the vocabulary");
}

static bool read_table(struct model_config *config, int table, const json_t *settings, struct error *error) {
    struct ngram_config *ngrams = &config->ngrams;
    struct ngram_hash *hash = &ngrams->hashes[table];
    int least_rows = 0;
    int seed = 0;
    if (!setting_read_size(&hash->size, settings, "ngram_size", MAX_NGRAM_SIZE, error)) {
        return false;
    }
    if (hash->size < 2) {
        return setting_refuse("ngram_size", setting_get(settings, "ngram_size"),
                              "use a model where it is 2 or more", error);
    }
    if (!setting_read_size(&hash->heads, settings, "heads_per_ngram", MAX_NGRAM_HEADS / (hash->size - 1),
                           error)) {
        return false;
    }
    hash->heads *= hash->size - 1;
    ngrams->width = config->hidden_size;
    ngrams->convolution =
        (struct convolution_shape){.channels = streams_width(config), .dilation = hash->size};
    bool valid = setting_read_multiple(&ngrams->width, settings, "ple_embed_dim", MAX_WIDTH,
                                       WIDTH_MULTIPLE * hash->heads, error) &&
                 setting_read_multiple(&config->hidden_size, settings, "hidden_size", MAX_WIDTH,
                                       RECURRENT_MULTIPLE, error) &&
                 setting_read_size(&ngrams->convolution.taps, settings, "ple_conv_kernel_size",
                                   MAX_HISTORY / hash->size + 1, error) &&
                 (ngrams->convolution.taps > 1 ||
                  setting_refuse("ple_conv_kernel_size", setting_get(settings, "ple_conv_kernel_size"),
                                 "use a model where it is 2 or more", error)) &&
                 setting_read_size(&least_rows, settings, "ngram_vocab_size_base",
                                   MAX_TABLE_ROWS / hash->heads, error) &&
                 setting_read_size(&ngrams->row_multiple, settings, "make_ngram_vocab_size_divisible_by",
                                   MAX_WIDTH, error) &&
                 setting_read_count(&seed, settings, "seed", INT32_MAX, error) &&
                 read_separator(&hash->separator, config, settings, error);
    if (valid) {
        fill_hash(config, table, least_rows, seed);
    }
    return valid;
}

static bool read_config(struct model_config *config, struct layer_config *layer, const json_t *settings,
                        struct error *error) {
    bool listed[MAX_LAYERS + 1] = {0};
    int number = (int)(layer - config->layers) + 1;
    if (!layers_read_numbers(listed, settings, "ple_layer_ids", error)) {
        return false;
    }
    if (!listed[number]) {
        return true;
    }
    if (config->ngrams.count == MAX_NGRAM_TABLES) {
        return error_set(error, ERROR_SETUP, "ple_layer_ids may list at most %d layers", MAX_NGRAM_TABLES);
    }
    layer->ngram_table = ++config->ngrams.count;
    if (!read_table(config, layer->ngram_table - 1, settings, error)) {
        return false;
    }
    layer->cache.states[HISTORY] = convolution_state_shape(&config->ngrams.convolution);
    layer->cache.states[TOKENS] = (struct state_shape){1, NGRAM_STATE_SIZE};
    return true;
}

static void map_weights(struct weight_walk *walk, struct layer_weights *weights,
                        const struct layer_config *layer) {
    if (layer->ngram_table == 0) {
        return;
    }
    const struct ngram_config *ngrams = &walk->config->ngrams;
    const struct ngram_hash *hash = &ngrams->hashes[layer->ngram_table - 1];
    struct module_weights *own = weights->extra;
    int width = streams_width(walk->config);
    int rows = 0;
    for (int head = 0; head < hash->heads; head++) {
        rows += (int)hash->head_rows[head];
    }
    size_t outer = weight_walk_enter(walk, "ple");
    weight_map_matrix(walk,
                      (struct weight_mapping){&own[TABLE].weight, WEIGHT_TABLE, ROLE_TABLE,
                                              ngrams->width / hash->heads, .hash = hash},
                      MODULES({"ple_embedding.ngram_embedding", roundup(rows, ngrams->row_multiple)}));
    weight_map_linear(walk, &own[KEYS_AND_VALUE],
                      MODULES({"key_proj", width}, {"value_proj", walk->config->hidden_size}), ngrams->width,
                      false);
    weight_map_norm(walk, &own[KEY_NORM], "norm_key", width);
    weight_map_norm(walk, &own[QUERY_NORM], "norm_query", width);
    weight_map_norm(walk, &own[CONVOLUTION_NORM], "norm_conv", width);
    weight_map_flattened(walk, &own[TAPS].weight, ROLE_TAPS, "conv1d.weight",
                         (const int[]){width, 1, ngrams->convolution.taps});
    weight_walk_leave(walk, outer);
}

static void make_activations(struct forward_setup *setup, struct forward_layer *layer) {
    if (layer->config->ngram_table == 0) {
        return;
    }
    const struct model_config *config = setup->forward->config;
    int width = streams_width(config);
    struct activation **own = layer->extra;
    own[EMBEDDED] = forward_activation(setup, "n-grams", EXTENT_ROWS, config->ngrams.width, PRECISION_F32);
    own[ROUNDED] = forward_activation(setup, "n-grams", EXTENT_ROWS, config->ngrams.width, PRECISION_OPERAND);
    own[PROJECTED] =
        forward_activation(setup, "n-gram keys", EXTENT_ROWS, width + config->hidden_size, PRECISION_F32);
    own[QUERIES] = forward_activation(setup, "stream gates", EXTENT_ROWS, width, PRECISION_F32);
    own[MATCHES] = forward_activation(setup, "matches", EXTENT_ROWS, config->streams.count, PRECISION_F32);
    own[CONVOLVED] = forward_activation(setup, "convolved", EXTENT_ROWS, width, PRECISION_F32);
}

static void norm_streams(const struct forward *forward, const struct forward_layer *layer, struct step *step,
                         struct activation *out, const struct activation *in, enum weight_slot scale) {
    const struct model_config *config = forward->config;
    forward->ops->norm(step, out, in,
                       &(struct norm){layer->weights->extra[scale].weight, .epsilon = config->norm_epsilon,
                                      .group = config->hidden_size, .width = streams_width(config),
                                      .stores = true});
}

static void run(const struct forward *forward, struct forward_layer *layer, struct step *step) {
    if (layer->config->ngram_table == 0) {
        return;
    }
    const struct backend_ops *ops = forward->ops;
    const struct model_config *config = forward->config;
    const struct module_weights *weights = layer->weights->extra;
    struct activation *const *own = layer->extra;
    struct activation *streams = forward->rows[EXTENT_ROWS].streams;
    ops->embed_ngrams(step, own[EMBEDDED],
                      &(struct ngram_embedding){weights[TABLE].weight,
                                                config->ngrams.hashes[layer->config->ngram_table - 1],
                                                forward->pool, layer->state[TOKENS]});
    ops->elementwise(step, own[ROUNDED], &(struct elementwise){.a = {own[EMBEDDED]}});
    forward_linear(forward, step, own[PROJECTED], own[ROUNDED], &weights[KEYS_AND_VALUE], EPILOGUE_STORE);
    norm_streams(forward, layer, step, own[PROJECTED], own[PROJECTED], KEY_NORM);
    norm_streams(forward, layer, step, own[QUERIES], streams, QUERY_NORM);
    ops->match_streams(step, own[MATCHES], &(struct stream_matching){own[QUERIES], own[PROJECTED]});

    struct activation *gated = own[QUERIES];
    const struct elementwise gating = {
        .a = {own[MATCHES], .run = config->hidden_size, .stride = 1, .broadcasts = true},
        .b = {own[PROJECTED], streams_width(config), .run = config->hidden_size},
        .function = FUNCTION_SIGMOID,
    };
    const struct convolution convolution = {
        .shape = config->ngrams.convolution,
        .in = gated,
        .weights = weights[TAPS].weight,
        .silu = true,
        .pool = forward->pool,
        .state = layer->state[HISTORY],
    };
    ops->elementwise(step, gated, &gating);
    ops->elementwise(step, streams, &(struct elementwise){.a = {gated}, .adds = true});
    norm_streams(forward, layer, step, gated, gated, CONVOLUTION_NORM);
    ops->convolve(step, own[CONVOLVED], &convolution);
    ops->elementwise(step, streams, &(struct elementwise){.a = {own[CONVOLVED]}, .adds = true});
}

const struct sublayer NGRAM_LAYER = {
    .read_config = read_config,
    .map_weights = map_weights,
    .make_activations = make_activations,
    .run = run,
    .precedes_mixer = true,
};
