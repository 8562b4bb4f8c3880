#include "model/self_test.h"

#include "base/memory.h"
#include "kernels/sampling.h"
#include "model/forward.h"
#include "model/random_weights.h"

enum {
    BLOCK_SIZE = 16,
    PREFIX_BLOCKS = 17, /* more than one of attention's splits */
    PROBE_POSITION = PREFIX_BLOCKS * BLOCK_SIZE,
    PROMPT_ROWS = PROBE_POSITION + 1,
    MOST_COPIES = 40,
    WINDOW = 100,
    MOST_KINDS = 2, /* of layer, in any family */
    SHORT_VOCABULARY = 256,
};

static const int COPY_COUNTS[] = {1, 3, 12, MOST_COPIES};

/* Of a value's size plus its row's typical size; a row as a whole may be off by a third as much. Rounding
 * costs under half of these. The CPU rounds a row to 8 bits for integer weights, and a GPU may to FP8. */
static const double TOLERANCES[] = {
    [QUANTIZATION_NONE] = 0.08, [QUANTIZATION_INT8] = 0.25, [QUANTIZATION_FP8] = 1,
    [QUANTIZATION_AWQ] = 0.25,  [QUANTIZATION_GPTQ] = 0.25,
};

static const struct sampling SAMPLINGS[] = {
    {.temperature = 0, .top_p = 1, .repetition_penalty = 1, .top_logprobs = 1},
    {.temperature = 1, .top_p = 0.9F, .repetition_penalty = 1, .top_logprobs = 0, .seed = 1},
    {.temperature = 0.7F, .top_p = 0.5F, .min_p = 0.01F, .top_k = 50, .repetition_penalty = 2, .seed = 2},
};

/* A model of one layer, so that no error feeds on another layer's, on one back end. */
struct side {
    struct backend *backend;
    int adapter; /* of every row */
    struct model_config config;
    struct weights weights;
    struct forward forward;
};

static struct model_config keep_layer(const struct model_config *config, int layer,
                                      enum quantization_method at_load) {
    struct model_config brief = *config;
    brief.layers = 1;
    brief.layer_kinds[0] = config->layer_kinds[layer];
    brief.vocabulary_size = layer == 0 ? config->vocabulary_size : SHORT_VOCABULARY;
    brief.window = MIN(config->window, WINDOW);
    brief.position_count = PROMPT_ROWS;
    brief.context_length = PROMPT_ROWS;
    /* Sharper attention over random keys would magnify rounding. */
    brief.attention_scale = 1 / sqrtf((float)config->head_size);
    brief.scheme.at_load = at_load;
    return brief;
}

/* The first layer of another kind than layer 0's; 0 if there is none. */
static int find_other_kind(const struct model_config *config) {
    for (int i = 1; i < config->layers; i++) {
        if (memcmp(&config->layer_kinds[i], config->layer_kinds, sizeof *config->layer_kinds) != 0) {
            return i;
        }
    }
    return 0;
}

static bool load_sides(struct side *sides, int count, struct backend *expert_backend, struct error *error) {
    const struct random_placement placement = {sides->backend, expert_backend, sides->adapter};
    bool loaded = true;
    for (struct side *side = sides; loaded && side < sides + count; side++) {
        loaded = random_weights_load(&side->weights, &placement, &side->config, error);
    }
    return loaded;
}

/* The sides are on one back end, and take turns with its pool. */
static bool prepare_sides(struct side *sides, int count, struct host_experts *host, struct error *error) {
    struct backend *backend = sides->backend;
    bool ready =
        backend->ops->reserve(backend, &(struct step_limits){PROMPT_ROWS, MOST_COPIES, PROMPT_ROWS}, error);
    for (struct side *side = sides; ready && side < sides + count; side++) {
        ready = forward_prepare(&side->forward, backend, &side->config, &side->weights, host, error);
    }
    const struct kv_shape shape = model_config_kv_shape(&sides->config, BLOCK_SIZE);
    struct kv_pool *pool =
        ready ? backend->ops->new_kv_pool(backend, &shape, PREFIX_BLOCKS + MOST_COPIES, error) : NULL;
    for (int i = 0; i < count; i++) {
        sides[i].forward.pool = pool;
    }
    return pool != NULL;
}

/* Runs `copies` sequences from `first_position` to the probe. They share the blocks before the probe's. */
static bool run(struct side *side, int copies, int first_position, struct error *error) {
    int32_t tokens[PROMPT_ROWS];
    struct span spans[MOST_COPIES];
    int32_t blocks[MOST_COPIES * (PREFIX_BLOCKS + 1)];
    int32_t output_rows[MOST_COPIES];
    struct batch batch = {tokens, 0, spans, copies, blocks, 0, output_rows, copies};
    for (int copy = 0; copy < copies; copy++) {
        spans[copy] = (struct span){batch.row_count, PROMPT_ROWS - first_position, first_position,
                                    batch.block_count, side->adapter};
        for (int position = first_position; position < PROMPT_ROWS; position++) {
            tokens[batch.row_count++] = (int32_t)(sampling_mix_32(position) % side->config.vocabulary_size);
        }
        for (int block = 0; block <= PREFIX_BLOCKS; block++) {
            blocks[batch.block_count++] = block < PREFIX_BLOCKS ? block : block + copy;
        }
        output_rows[copy] = batch.row_count - 1;
    }
    const struct backend_ops *ops = side->backend->ops;
    ops->submit_forward(side->backend, &batch, forward_run, &side->forward);
    ops->submit_sample(side->backend, side->forward.logits, NULL, 0);
    return ops->wait(side->backend, NULL, error);
}

static float *read_rows(const struct side *side, const struct activation *activation, int rows, int width) {
    float *values = memory_new((size_t)rows * width, sizeof *values);
    side->backend->ops->read(side->backend, values, activation, rows);
    return values;
}

static bool row_is_near(const float *actual, const float *expected, int width, double tolerance) {
    double squares = 0;
    for (int i = 0; i < width; i++) {
        squares += (double)expected[i] * expected[i];
    }
    double typical = sqrt(squares / width);
    double error_squares = 0;
    for (int i = 0; i < width; i++) {
        double difference = fabsf(actual[i] - expected[i]);
        if (!(difference <= tolerance * (typical + fabsf(expected[i])))) {
            return false;
        }
        error_squares += difference * difference;
    }
    return sqrt(error_squares / width) <= tolerance / 3 * typical;
}

struct stage {
    const char *operation;
    const struct activation *actual; /* NULL in a model without it */
    const struct activation *expected;
    int rows;
    int width;
};

static bool compare_stage(const struct side *subject, const struct side *reference, const struct stage *stage,
                          struct error *error) {
    double tolerance = TOLERANCES[model_config_quantization(&subject->config)];
    float *actual = read_rows(subject, stage->actual, stage->rows, stage->width);
    float *expected = read_rows(reference, stage->expected, stage->rows, stage->width);
    bool near = true;
    for (size_t row = 0; near && row < (size_t)stage->rows; row++) {
        near =
            row_is_near(actual + row * stage->width, expected + row * stage->width, stage->width, tolerance);
    }
    free(actual);
    free(expected);
    return near || error_set(error, ERROR_SETUP, "it disagrees with the CPU on the %s", stage->operation);
}

static bool compare_operations(const struct side *subject, const struct side *reference,
                               struct error *error) {
    const struct model_config *config = &subject->config;
    const struct forward *ours = &subject->forward;
    const struct forward *theirs = &reference->forward;
    int heads = config->query_heads;
#define BOTH(activation) ours->activation, theirs->activation
    const struct stage stages[] = {
        {"embedding", BOTH(all_rows.residual), PROMPT_ROWS, config->hidden_size},
        {"rotary angles", BOTH(angles[ROTARY_GLOBAL]), PROMPT_ROWS,
         2 * config->rotaries[ROTARY_GLOBAL].count},
        {"norm", BOTH(all_rows.normed), PROMPT_ROWS, config->hidden_size},
        {"matrix product", BOTH(qkv), PROMPT_ROWS, (heads + 2 * config->kv_heads) * config->head_size},
        {"matrix product", BOTH(latent.compressed), PROMPT_ROWS, config->head_size},
        {"product by heads", BOTH(latent.absorbed), PROMPT_ROWS, heads * config->latent.rank},
        {"rotation", BOTH(queries), PROMPT_ROWS, heads * config->head_size},
        {"attention", BOTH(all_rows.attended), PROMPT_ROWS, model_config_attended_size(config)},
        {"activation", BOTH(output_rows.activated), 1, config->intermediate_size},
        {config->layer_kinds[0].sparse ? "experts" : "residual", BOTH(output_rows.residual), 1,
         config->hidden_size},
        {"logits", BOTH(logits), 1, config->vocabulary_size},
    };
#undef BOTH
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        if (stages[i].actual && !compare_stage(subject, reference, &stages[i], error)) {
            return false;
        }
    }
    return true;
}

static bool draw(const struct side *side, struct sample_result *result, const float *logits,
                 const struct sampling *sampling, struct error *error) {
    const struct backend_ops *ops = side->backend->ops;
    struct token_adjustment last = {side->config.vocabulary_size - 1, .bias = 1, .output_count = 1};
    struct sample_row row = {*sampling, .adjustments = &last, .adjustment_count = 1};
    ops->write(side->backend, side->forward.logits, logits, 1);
    ops->submit_sample(side->backend, side->forward.logits, &row, 1);
    return ops->wait(side->backend, result, error);
}

static bool compare_draws(const struct side *subject, const struct side *reference, const float *logits,
                          struct error *error) {
    for (size_t i = 0; i < COUNT_OF(SAMPLINGS); i++) {
        struct sample_result actual;
        struct sample_result expected;
        if (!draw(subject, &actual, logits, &SAMPLINGS[i], error) ||
            !draw(reference, &expected, logits, &SAMPLINGS[i], error)) {
            return false;
        }
        if (actual.drawn.token != expected.drawn.token ||
            !row_is_near(&actual.drawn.logprob, &expected.drawn.logprob, 1, TOLERANCES[QUANTIZATION_NONE])) {
            return error_set(error, ERROR_SETUP, "it disagrees with the CPU on sampling");
        }
    }
    return true;
}

static bool compare_batches(struct side *subject, const float *in_prefill, struct error *error) {
    size_t width = subject->config.vocabulary_size;
    bool same = true;
    for (size_t i = 0; same && i < COUNT_OF(COPY_COUNTS); i++) {
        int copies = COPY_COUNTS[i];
        same = run(subject, copies, PROBE_POSITION, error);
        float *logits = read_rows(subject, subject->forward.logits, copies, (int)width);
        for (int copy = 0; same && copy < copies; copy++) {
            same = memcmp(logits + copy * width, in_prefill, width * sizeof *logits) == 0 ||
                   error_set(error, ERROR_SETUP,
                             "a row has other bits in a decode batch of %d than in prefill", copies);
        }
        free(logits);
    }
    return same;
}

static bool compare_sides(struct side *ours, struct side *theirs, struct error *error) {
    if (!run(ours, 1, 0, error) || !run(theirs, 1, 0, error) || !compare_operations(ours, theirs, error)) {
        return false;
    }
    float *logits = read_rows(ours, ours->forward.logits, 1, ours->config.vocabulary_size);
    bool passed = compare_batches(ours, logits, error) && compare_draws(ours, theirs, logits, error);
    free(logits);
    return passed;
}

bool self_test_run(struct backend *subject, struct backend *reference, const struct model_config *config,
                   const struct model_settings *settings, struct error *error) {
    const int layers[MOST_KINDS] = {0, find_other_kind(config)};
    int count = layers[1] > 0 ? MOST_KINDS : 1;
    int adapter = settings->adapters.module_count > 0 || settings->adapters.directory ? 1 : 0;
    struct side ours[MOST_KINDS];
    struct side theirs[MOST_KINDS];
    for (int i = 0; i < count; i++) {
        ours[i] = (struct side){subject, adapter, keep_layer(config, layers[i], settings->quantization)};
        theirs[i] = (struct side){reference, adapter, ours[i].config};
    }
    /* The reference is idle while the subject runs, so it can also be the subject's host. */
    bool needs_host = settings->experts_on_cpu && host_experts_can_serve(subject, config);
    bool passed = load_sides(ours, count, needs_host ? reference : subject, error) &&
                  load_sides(theirs, count, reference, error) && prepare_sides(theirs, count, NULL, error);
    struct host_experts *host =
        passed && needs_host ? host_experts_new(reference, config, PROMPT_ROWS, error) : NULL;
    passed = passed && (host || !needs_host) && prepare_sides(ours, count, host, error);
    for (int i = 0; i < count; i++) {
        passed = passed && compare_sides(&ours[i], &theirs[i], error);
        weights_free(&ours[i].weights);
        weights_free(&theirs[i].weights);
    }
    host_experts_free(host);
    return passed;
}

bool self_test_first_step(struct model *model, struct error *error) {
    struct backend *backend = model_backend(model);
    const int32_t zero = 0;
    model_submit_forward(model,
                         &(struct batch){&zero, 1, &(struct span){.row_count = 1}, 1, &zero, 1, &zero, 1});
    backend->ops->submit_sample(backend, model_logits(model), NULL, 0);
    return backend->ops->wait(backend, NULL, error);
}
