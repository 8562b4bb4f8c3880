#include "model/self_test.h"

#include "base/memory.h"
#include "kernels/sampling.h"
#include "model/forward.h"

enum {
    BLOCK_SIZE = 16,
    PREFIX_BLOCKS = 17, /* more than one of attention's splits */
    PROBE_POSITION = PREFIX_BLOCKS * BLOCK_SIZE,
    PROMPT_ROWS = PROBE_POSITION + 1,
    MOST_COPIES = 40
};

static const int COPY_COUNTS[] = {1, 3, 12, MOST_COPIES};

/* Of a value's size plus its row's typical size. Rounding to 16 bits at each operation costs under a third.
 */
static const double TOLERANCE = 0.08;

static const struct sampling SAMPLINGS[] = {
    {.temperature = 0, .top_p = 1, .repetition_penalty = 1, .top_logprobs = 1},
    {.temperature = 1, .top_p = 0.9F, .repetition_penalty = 1, .top_logprobs = 0, .seed = 1},
    {.temperature = 0.7F, .top_p = 0.5F, .min_p = 0.01F, .top_k = 50, .repetition_penalty = 2, .seed = 2},
};

/* The one-layer model, on one back end. */
struct side {
    struct backend *backend;
    struct model_config config;
    struct layer layer;
    struct weights weights;
    struct forward forward;
};

/* Each row is the one before it, moved along by an element, so that a matrix of any size is made at once. */
static struct weight *random_weight(struct backend *backend, enum weight_kind kind, int rows, int columns,
                                    struct error *error) {
    size_t count = 2 * ((size_t)rows + columns);
    uint16_t *values = memory_new(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        float unit = 2 * sampling_uniform(sampling_key(kind, rows, columns), (int32_t)i) - 1;
        values[i] = math_to_bf16(kind == WEIGHT_VECTOR ? 1 + unit / 2 : unit * sqrtf(3.0F / (float)columns));
    }
    const struct tensor parts[] = {{values, DTYPE_BF16, rows, columns, 1},
                                   {values + count / 2, DTYPE_BF16, rows, columns, 1}};
    struct weight *weight =
        backend->ops->load_weight(backend, kind, parts, kind == WEIGHT_GATED ? 2 : 1, error);
    free(values);
    return weight;
}

static bool load_weights(struct side *side, struct error *error) {
    const struct model_config *config = &side->config;
    struct weight **layer = side->layer.weights;
    int hidden = config->hidden_size;
    int qkv_width = (config->query_heads + 2 * config->kv_heads) * config->head_size;
    const struct {
        struct weight **destination;
        enum weight_kind kind;
        int rows;
        int columns;
    } shapes[] = {
        {&side->weights.embeddings, WEIGHT_MATRIX, config->vocabulary_size, hidden},
        {&side->weights.final_norm, WEIGHT_VECTOR, 1, hidden},
        {&layer[LAYER_ATTENTION_NORM], WEIGHT_VECTOR, 1, hidden},
        {&layer[LAYER_QKV], WEIGHT_MATRIX, qkv_width, hidden},
        {&layer[LAYER_QKV_BIAS], WEIGHT_VECTOR, config->attention_bias, qkv_width},
        {&layer[LAYER_OUTPUT], WEIGHT_MATRIX, hidden, config->query_heads * config->head_size},
        {&layer[LAYER_OUTPUT_BIAS], WEIGHT_VECTOR, config->attention_bias, hidden},
        {&layer[LAYER_MLP_NORM], WEIGHT_VECTOR, 1, hidden},
        {&layer[LAYER_GATE_UP], WEIGHT_GATED, config->intermediate_size, hidden},
        {&layer[LAYER_DOWN], WEIGHT_MATRIX, hidden, config->intermediate_size},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (shapes[i].rows == 0) {
            continue;
        }
        *shapes[i].destination =
            random_weight(side->backend, shapes[i].kind, shapes[i].rows, shapes[i].columns, error);
        if (!*shapes[i].destination) {
            return false;
        }
    }
    int count = config->head_size / 2;
    struct tensor frequencies = {config->rotary_frequencies, DTYPE_F32, 1, count, count};
    side->weights.frequencies =
        side->backend->ops->load_weight(side->backend, WEIGHT_VECTOR, &frequencies, 1, error);
    side->weights.head = side->weights.embeddings;
    side->weights.layers = &side->layer;
    return side->weights.frequencies;
}

static bool set_up(struct side *side, struct error *error) {
    struct backend *backend = side->backend;
    struct model_config *config = &side->config;
    config->layers = 1;
    if (!load_weights(side, error) ||
        !backend->ops->reserve(backend, &(struct step_limits){PROMPT_ROWS, MOST_COPIES, PROMPT_ROWS},
                               error) ||
        !forward_prepare(&side->forward, backend, config, &side->weights, error)) {
        return false;
    }
    struct kv_shape shape = {1, config->query_heads, config->kv_heads, config->head_size, BLOCK_SIZE};
    side->forward.pool = backend->ops->new_kv_pool(backend, &shape, PREFIX_BLOCKS + MOST_COPIES, error);
    return side->forward.pool;
}

/* Runs `copies` sequences from `first_position` to the probe. They share the blocks before the probe's. */
static bool run(struct side *side, int copies, int first_position, struct error *error) {
    int32_t tokens[PROMPT_ROWS];
    struct span spans[MOST_COPIES];
    int32_t blocks[MOST_COPIES * (PREFIX_BLOCKS + 1)];
    int32_t output_rows[MOST_COPIES];
    struct batch batch = {tokens, 0, spans, copies, blocks, 0, output_rows, copies};
    for (int copy = 0; copy < copies; copy++) {
        spans[copy] =
            (struct span){batch.row_count, PROMPT_ROWS - first_position, first_position, batch.block_count};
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

static bool row_is_near(const float *actual, const float *expected, int width) {
    double squares = 0;
    for (int i = 0; i < width; i++) {
        squares += (double)expected[i] * expected[i];
    }
    double typical = sqrt(squares / width);
    for (int i = 0; i < width; i++) {
        if (!(fabsf(actual[i] - expected[i]) <= TOLERANCE * (typical + fabsf(expected[i])))) {
            return false;
        }
    }
    return true;
}

static bool compare_operations(const struct side *subject, const struct side *reference,
                               struct error *error) {
    const struct model_config *config = &subject->config;
    const struct forward *ours = &subject->forward;
    const struct forward *theirs = &reference->forward;
    int query_width = config->query_heads * config->head_size;
    const struct {
        const char *operation;
        const struct activation *actual;
        const struct activation *expected;
        int rows;
        int width;
    } stages[] = {
        {"embedding", ours->all_rows.residual, theirs->all_rows.residual, PROMPT_ROWS, config->hidden_size},
        {"rotary angles", ours->angles, theirs->angles, PROMPT_ROWS, config->head_size},
        {"norm", ours->all_rows.normed, theirs->all_rows.normed, PROMPT_ROWS, config->hidden_size},
        {"matrix product", ours->qkv, theirs->qkv, PROMPT_ROWS,
         query_width + 2 * config->kv_heads * config->head_size},
        {"rotation", ours->queries, theirs->queries, PROMPT_ROWS, query_width},
        {"attention", ours->all_rows.attended, theirs->all_rows.attended, PROMPT_ROWS, query_width},
        {"gated product", ours->output_rows.activated, theirs->output_rows.activated, 1,
         config->intermediate_size},
        {"residual", ours->output_rows.residual, theirs->output_rows.residual, 1, config->hidden_size},
        {"logits", ours->logits, theirs->logits, 1, config->vocabulary_size},
    };
    bool near = true;
    for (size_t i = 0; near && i < COUNT_OF(stages); i++) {
        size_t width = stages[i].width;
        float *actual = read_rows(subject, stages[i].actual, stages[i].rows, stages[i].width);
        float *expected = read_rows(reference, stages[i].expected, stages[i].rows, stages[i].width);
        for (int row = 0; near && row < stages[i].rows; row++) {
            near = row_is_near(actual + row * width, expected + row * width, stages[i].width) ||
                   error_set(error, ERROR_SETUP, "it disagrees with the CPU on the %s", stages[i].operation);
        }
        free(actual);
        free(expected);
    }
    return near;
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
            !row_is_near(&actual.drawn.logprob, &expected.drawn.logprob, 1)) {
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

bool self_test_run(struct backend *subject, struct backend *reference, const struct model_config *config,
                   struct error *error) {
    struct side ours = {subject, *config};
    struct side theirs = {reference, *config};
    if (!set_up(&ours, error) || !run(&ours, 1, 0, error) || !set_up(&theirs, error) ||
        !run(&theirs, 1, 0, error) || !compare_operations(&ours, &theirs, error)) {
        return false;
    }
    float *logits = read_rows(&ours, ours.forward.logits, 1, config->vocabulary_size);
    bool passed = compare_batches(&ours, logits, error) && compare_draws(&ours, &theirs, logits, error);
    free(logits);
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
