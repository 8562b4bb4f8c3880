#include "model/self_test.h"

#include <float.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/memory.h"
#include "kernels/fp8.h"
#include "kernels/sampling.h"
#include "model/test_layers.h"
#include "model/trace.h"

/* ---- How far two sound back ends may differ on one operation, given the same inputs. ---- */

struct tolerance {
    const char *name; /* of the operation, for messages */
    /* The most that the differences' root mean square may be, as a share of the values' typical size. */
    double overall;
    double element; /* for one difference, as a share of the value's size plus the typical size */
};

/* That of the back end under test. The reference's operands are bf16. */
struct arithmetic {
    enum dtype operand;
    enum quantization_method weights;
    bool kv_fp8;
    int head_size;
};

/* Errors are independent, so their variances add. The unit is one rounding to bf16, the coarser of the
 * operand types. */
static const double ROUNDING_RMS = 0.0017;
static const double MARGIN = 4;

enum {
    FP8_KEY_ROUNDINGS = 64, /* by way of f16 and of bf16, 3% of keys' elements round a step of e4m3 apart */
    ROW_SHARE = 3,          /* a row as a whole may be off by a third as much as an element */
};

struct error_model {
    const char *name;
    double roundings; /* on both back ends together, those of the inputs included */
    double matmuls;   /* how much the errors of a quantized matmul weigh */
    double tail;      /* the largest error, in units of the root mean square */
};

static const struct error_model MODELS[] = {[OPERATION_EMBED] = {"embedding", 2, 0, 2},
                                            [OPERATION_ROPE_TABLE] = {"rotary angles", 0.1, 0, 2},
                                            [OPERATION_NORM] = {"norm", 2, 0, 2},
                                            [OPERATION_MATMUL] = {"matrix product", 5, 1, 3},
                                            [OPERATION_ROPE_STORE_KV] = {"rotation", 2, 0, 2},
                                            [OPERATION_MLA_STORE_KV] = {"rotation", 2, 0, 2},
                                            [OPERATION_ATTEND] = {"attention", 14, 0, 3},
                                            [OPERATION_MOE] = {"experts", 14, 4, 3},
                                            [OPERATION_ADD_FROM_HOST] = {"experts", 14, 4, 3},
                                            [OPERATION_GATHER] = {"output rows", 2, 0, 2},
#define X(KIND, member, type, name, roundings, tail) [OPERATION_##KIND] = {name, roundings, 0, tail},
                                            STRUCT_OPERATIONS(X)
#undef X
};

/* A gate multiplies one sum's error by the other sum, which may be several times the typical result. */
static const struct error_model ACTIVATION_MODEL = {"activation", 8, 2.5, 5};

/* Keys that differ in their last bit may be a step of e4m3 apart. That is rare, but it moves a score by the
 * step times an element of the query, over the root of the head size. MLA's values are keys, and move by the
 * step. */
static double fp8_pool_element(int head_size) {
    return fmax(8 / sqrt(head_size), 0.5);
}

static struct tolerance tolerance_of(const struct operation *operation, const struct arithmetic *arithmetic) {
    bool activates = operation->epilogue != EPILOGUE_STORE && operation->epilogue != EPILOGUE_ADD;
    bool reads_fp8_pool = arithmetic->kv_fp8 &&
                          (operation->kind == OPERATION_ATTEND || operation->kind == OPERATION_ATTEND_SPARSE);
    const struct error_model *model = activates ? &ACTIVATION_MODEL : &MODELS[operation->kind];
    double roundings = model->roundings +
                       model->matmuls * LINEAR_FORMATS[arithmetic->weights]->self_test.roundings +
                       (reads_fp8_pool && arithmetic->operand != DTYPE_BF16 ? FP8_KEY_ROUNDINGS : 0);
    double overall = MARGIN * ROUNDING_RMS * sqrt(roundings);
    return (struct tolerance){model->name, overall,
                              reads_fp8_pool ? fp8_pool_element(arithmetic->head_size)
                                             : overall * model->tail};
}

static double mean_square(const float *values, size_t count) {
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        squares += (double)values[i] * values[i];
    }
    return squares / (double)count;
}

/* How much of the tolerance [rows, width] values use: over 1, or NaN, if they break it. */
static double tolerance_used(const struct tolerance *tolerance, const float *actual, const float *expected,
                             int rows, int width) {
    /* A narrow row, such as a router's, may be small by chance while its errors are not. */
    double least_typical = fmax(sqrt(mean_square(expected, (size_t)rows * width)), FLT_MIN);
    double row_bound = fmax(tolerance->overall, tolerance->element / ROW_SHARE);
    double used = 0;
    double all_squares = 0;
    for (int row = 0; row < rows; row++, actual += width, expected += width) {
        double typical = fmax(sqrt(mean_square(expected, width)), least_typical);
        double squares = 0;
        for (int i = 0; i < width; i++) {
            double difference = fabsf(actual[i] - expected[i]) / typical;
            used = MAX(used, difference / (1 + fabsf(expected[i]) / typical) / tolerance->element);
            squares += difference * difference / width;
        }
        used = MAX(used, sqrt(squares) / row_bound);
        all_squares += squares / rows;
    }
    return isnan(all_squares) ? NAN : fmax(used, sqrt(all_squares) / tolerance->overall);
}

/* The same for lists of chosen entries. Rounding changes a choice only near a tie, which a few are. */
static double choice_tolerance_used(const float *actual, const float *expected, int rows, int width) {
    const double most_changed = 0.04;
    int changed = 0;
    for (int row = 0; row < rows; row++, actual += width, expected += width) {
        for (int i = 0; i < width; i++) {
            bool found = false;
            for (int j = 0; j < width; j++) {
                found |= actual[j] == expected[i];
            }
            changed += !found;
        }
    }
    return changed / (most_changed * rows * width);
}

/* Whether the back ends may round the operation's `in` so far apart as to hide a fault of several percent. */
static bool tolerance_needs_fitted_inputs(const struct operation *operation,
                                          const struct arithmetic *arithmetic) {
    switch (operation->kind) {
    case OPERATION_MATMUL: /* a GPU may round them to e4m3 */
        return LINEAR_FORMATS[arithmetic->weights]->dtype == DTYPE_FP8;
    case OPERATION_ROPE_STORE_KV: /* values reach e4m3 by way of either operand type */
        return arithmetic->kv_fp8;
    case OPERATION_ATTEND_SPARSE:
    case OPERATION_ATTEND: /* softmax magnifies what queries lose as bf16 */
        return arithmetic->operand != DTYPE_BF16;
    default:
        return false;
    }
}

/* Moves a row to nearby values that both operand types hold, as does e4m3 with a scale a row. */
static void tolerance_fit_inputs(float *row, int width) {
    int top = 0;
    for (int i = 0; i < width; i++) {
        top = fabsf(row[i]) > fabsf(row[top]) ? i : top;
    }
    /* Three bits of scale times the four of e4m3 fit in bf16. */
    int exponent;
    float fraction = frexpf(fabsf(row[top]) / FP8_LARGEST, &exponent);
    float scale = ldexpf(ceilf(8 * fraction) / 8, exponent);
    row[top] = copysignf(FP8_LARGEST * scale, row[top]);
    for (int i = 0; i < width; i++) {
        row[i] = math_from_fp8(fp8_round_saturating(row[i] / scale)) * scale;
    }
}

/* ---- The comparisons. ---- */

static const int32_t OUTPUT_ROWS[] = {0, 5, 63, 130, 201, 255, 256, PROBE_POSITION};
static const int COPY_COUNTS[] = {1, 3, 12, MOST_COPIES};
static const float LOGPROB_TOLERANCE = 1e-3F;

static const struct sampling SAMPLINGS[] = {
    {.temperature = 0, .top_p = 1, .repetition_penalty = 1, .top_logprobs = 1},
    {.temperature = 1, .top_p = 0.9F, .repetition_penalty = 1, .top_logprobs = 0, .seed = 1},
    {.temperature = 0.7F, .top_p = 0.5F, .min_p = 0.01F, .top_k = 50, .repetition_penalty = 2, .seed = 2},
};

enum {
    OUTPUT_COUNT = COUNT_OF(OUTPUT_ROWS),
    PREFILL = 0, /* in place of a count of copies */
};

struct comparison {
    struct self_test *test;
    struct test_layer *subject;
    struct test_layer *reference;
    struct arithmetic arithmetic;
    struct error *error;
};

static int32_t *consecutive_blocks(int first, int count) {
    int32_t *blocks = memory_new(count, sizeof *blocks);
    for (int i = 0; i < count; i++) {
        blocks[i] = first + i;
    }
    return blocks;
}

static int longest_window(const struct layer_cache *cache) {
    int longest = 0;
    for (int slot = 0; slot < LAYER_KV_SLOTS; slot++) {
        longest = MAX(longest, cache->kv[slot].window);
    }
    return longest;
}

/* Runs the prompt, or copies of its last row, which share the blocks before their own. */
static bool run(const struct test_layer *layer, int copies, forward_pass *pass, void *model,
                struct error *error) {
    int32_t tokens[PROMPT_ROWS];
    struct span spans[MOST_COPIES];
    int32_t blocks[2 * MOST_COPIES * (PREFIX_BLOCKS + 1)];
    int32_t every_row[MOST_COPIES];
    int first_position = copies == PREFILL ? 0 : PROBE_POSITION;
    struct batch batch = {.tokens = tokens,
                          .spans = spans,
                          .span_count = MAX(copies, 1),
                          .blocks = blocks,
                          .output_rows = copies == PREFILL ? OUTPUT_ROWS : every_row,
                          .output_count = copies == PREFILL ? OUTPUT_COUNT : copies};
    for (int copy = 0; copy < batch.span_count; copy++) {
        spans[copy] = (struct span){batch.row_count, PROMPT_ROWS - first_position, first_position,
                                    batch.block_count, layer->adapter};
        spans[copy].state_in = copies == PREFILL ? NO_STATE : 0;
        spans[copy].state_out = copies == PREFILL ? 0 : (1 + copy) * layer->state_blocks;
        spans[copy].state_rows = copies == PREFILL ? PROBE_POSITION : 1;
        for (int position = first_position; position < PROMPT_ROWS; position++) {
            tokens[batch.row_count++] = (int32_t)(sampling_mix_32(position) % layer->config.vocabulary_size);
        }
        for (int block = 0; block <= PREFIX_BLOCKS; block++) {
            blocks[batch.block_count++] = block < PREFIX_BLOCKS ? block : block + copy;
        }
        every_row[copy] = copy;
    }
    int released = (first_position + 1 - longest_window(&layer->config.layers[0].cache)) / TEST_BLOCK_SIZE;
    for (int i = 0; i < batch.block_count; i++) {
        blocks[batch.block_count + i] =
            i % (PREFIX_BLOCKS + 1) < released ? NO_BLOCK : GROUP_BLOCKS + blocks[i];
    }
    batch.state_block_count = TEST_STATES * layer->state_blocks;
    int32_t *state_blocks = consecutive_blocks(2 * GROUP_BLOCKS, batch.state_block_count);
    batch.state_blocks = state_blocks;
    const struct backend_ops *ops = layer->backend->ops;
    ops->submit_forward(layer->backend, &batch, pass, model);
    ops->submit_sample(layer->backend, layer->forward.logits, NULL, 0);
    bool done = ops->wait(layer->backend, NULL, error);
    free(state_blocks);
    return done;
}

static int prefill_rows(const struct activation_shape *shape) {
    return shape->extent == EXTENT_ROWS ? PROMPT_ROWS : OUTPUT_COUNT;
}

static float *read_rows(const struct test_layer *layer, const struct activation *activation, int rows) {
    float *values =
        memory_new((size_t)rows * forward_shape_of(&layer->forward, activation)->width, sizeof *values);
    layer->backend->ops->read(layer->backend, values, activation, rows);
    return values;
}

static void write_rows(const struct test_layer *layer, const struct activation *activation,
                       const float *values) {
    const struct activation_shape *shape = forward_shape_of(&layer->forward, activation);
    layer->backend->ops->write(layer->backend, shape->activation, values, prefill_rows(shape));
}

static const struct activation *input_of(const struct operation *operation) {
    return operation->kind == OPERATION_ATTEND_SPARSE ? operation->args.attend_sparse.queries : operation->in;
}

static void fit_inputs(const struct comparison *comparison, const struct operation *ours,
                       const struct operation *theirs) {
    const struct activation_shape *shape = forward_shape_of(&comparison->subject->forward, input_of(ours));
    float *inputs = read_rows(comparison->subject, input_of(ours), prefill_rows(shape));
    for (size_t row = 0; row < (size_t)prefill_rows(shape); row++) {
        tolerance_fit_inputs(inputs + row * shape->width, shape->width);
    }
    write_rows(comparison->subject, input_of(ours), inputs);
    write_rows(comparison->reference, input_of(theirs), inputs);
    free(inputs);
}

static bool adds_to_result(const struct operation *operation, const struct activation_shape *result) {
    return operation->epilogue == EPILOGUE_ADD || operation->kind == OPERATION_MOE ||
           operation->kind == OPERATION_ADD_FROM_HOST ||
           (operation->kind == OPERATION_ELEMENTWISE && operation->args.elementwise.adds) ||
           (operation->kind == OPERATION_NORM && result->precision == PRECISION_F32 &&
            !operation->norm.stores);
}

static bool may_leave_columns(const struct operation *operation) {
    return operation->kind > OPERATION_GATHER || operation->norm.width > 0;
}

static bool check_tolerance(const struct comparison *comparison, const struct operation *operation,
                            const float *actual, const float *expected,
                            const struct activation_shape *shape) {
    const struct tolerance tolerance = tolerance_of(operation, &comparison->arithmetic);
    double used = operation->kind == OPERATION_CHOOSE_ENTRIES
                      ? choice_tolerance_used(actual, expected, prefill_rows(shape), shape->width)
                      : tolerance_used(&tolerance, actual, expected, prefill_rows(shape), shape->width);
    log_debug("self-test: the %s, %d wide, uses %.2f of its tolerance", tolerance.name, shape->width, used);
    if (used > comparison->test->used) {
        comparison->test->used = used;
        comparison->test->closest = tolerance.name;
    }
    return used <= 1 || error_set(comparison->error, ERROR_SETUP,
                                  "it disagrees with the CPU on the %s, %d wide, by %.3g times the tolerance",
                                  tolerance.name, shape->width, used);
}

/* The reference goes on from the subject's result, so that no error feeds on an earlier one. */
static bool compare_operation(const struct comparison *comparison, struct operation *ours,
                              struct operation *theirs) {
    const struct test_layer *subject = comparison->subject;
    const struct test_layer *reference = comparison->reference;
    const struct activation_shape *shape = forward_shape_of(&subject->forward, ours->out);
    int rows = prefill_rows(shape);
    if (tolerance_needs_fitted_inputs(ours, &comparison->arithmetic)) {
        fit_inputs(comparison, ours, theirs);
    }
    if (may_leave_columns(ours)) {
        float *kept = read_rows(subject, ours->out, rows);
        write_rows(reference, theirs->out, kept);
        free(kept);
    }
    float *before = adds_to_result(ours, shape) ? read_rows(reference, theirs->out, rows) : NULL;
    bool ran = run(subject, PREFILL, trace_run_operation, ours, comparison->error) &&
               run(reference, PREFILL, trace_run_operation, theirs, comparison->error);
    float *actual = read_rows(subject, ours->out, rows);
    float *expected = read_rows(reference, theirs->out, rows);
    if (ours->kind == OPERATION_CHOOSE_ENTRIES) {
        write_rows(subject, ours->out, expected); /* a faulty choice could name what is not in the pool */
    } else {
        write_rows(reference, theirs->out, actual);
    }
    for (size_t i = 0; before && i < (size_t)rows * shape->width; i++) {
        actual[i] -= before[i];
        expected[i] -= before[i];
    }
    bool agrees = ran && check_tolerance(comparison, ours, actual, expected, shape);
    free(before);
    free(actual);
    free(expected);
    return agrees;
}

/* Leaves the subject with the logits of its operations run one at a time. */
static bool compare_operations(const struct comparison *comparison) {
    struct trace ours = trace_record(&comparison->subject->forward);
    struct trace theirs = trace_record(&comparison->reference->forward);
    bool passed = true;
    bool changed_inputs = false;
    for (size_t i = 0; passed && i < ours.count; i++) {
        changed_inputs |= ours.operations[i].kind == OPERATION_CHOOSE_ENTRIES ||
                          tolerance_needs_fitted_inputs(&ours.operations[i], &comparison->arithmetic);
        passed = compare_operation(comparison, &ours.operations[i], &theirs.operations[i]);
    }
    /* Once more, without the changes to inputs. */
    for (size_t i = 0; passed && changed_inputs && i < ours.count; i++) {
        passed =
            run(comparison->subject, PREFILL, trace_run_operation, &ours.operations[i], comparison->error);
    }
    free(ours.operations);
    free(theirs.operations);
    return passed;
}

/* `expected` moves on by `stride` for each row. */
static bool has_logits(const struct test_layer *layer, int rows, const float *expected, size_t stride) {
    size_t width = layer->config.vocabulary_size;
    float *logits = read_rows(layer, layer->forward.logits, rows);
    bool same = true;
    for (int row = 0; same && row < rows; row++) {
        same = memcmp(logits + row * width, expected + row * stride, width * sizeof *logits) == 0;
    }
    free(logits);
    return same;
}

static bool compare_batches(struct test_layer *subject, const float *in_prefill, struct error *error) {
    bool same = true;
    for (size_t i = 0; same && i < COUNT_OF(COPY_COUNTS); i++) {
        int copies = COPY_COUNTS[i];
        same = run(subject, copies, forward_run, &subject->forward, error) &&
               (has_logits(subject, copies, in_prefill, 0) ||
                error_set(error, ERROR_SETUP, "a row has other bits in a decode batch of %d than in prefill",
                          copies));
    }
    return same;
}

static bool sample_token(const struct test_layer *layer, struct sample_result *result, const float *logits,
                         const struct sampling *sampling, struct error *error) {
    const struct backend_ops *ops = layer->backend->ops;
    struct token_adjustment last = {layer->config.vocabulary_size - 1, .bias = 1, .output_count = 1};
    struct sample_row row = {*sampling, .adjustments = &last, .adjustment_count = 1};
    ops->write(layer->backend, layer->forward.logits, logits, 1);
    ops->submit_sample(layer->backend, layer->forward.logits, &row, 1);
    return ops->wait(layer->backend, result, error);
}

static bool compare_samples(const struct comparison *comparison, const float *logits) {
    for (size_t i = 0; i < COUNT_OF(SAMPLINGS); i++) {
        struct sample_result actual;
        struct sample_result expected;
        if (!sample_token(comparison->subject, &actual, logits, &SAMPLINGS[i], comparison->error) ||
            !sample_token(comparison->reference, &expected, logits, &SAMPLINGS[i], comparison->error)) {
            return false;
        }
        if (actual.sampled.token != expected.sampled.token ||
            !(fabsf(actual.sampled.logprob - expected.sampled.logprob) <= LOGPROB_TOLERANCE)) {
            return error_set(comparison->error, ERROR_SETUP, "it disagrees with the CPU on sampling");
        }
    }
    return true;
}

/* A back end may fuse operations, so the whole pass runs other kernels. It goes first, or what the single
 * operations leave behind could stand in for work that it skips. */
static bool compare_layers(const struct comparison *comparison) {
    struct test_layer *subject = comparison->subject;
    struct error *error = comparison->error;
    if (!run(subject, PREFILL, forward_run, &subject->forward, error)) {
        return false;
    }
    size_t width = subject->config.vocabulary_size;
    float *logits = read_rows(subject, subject->forward.logits, OUTPUT_COUNT);
    comparison->test->hash =
        XXH3_64bits_withSeed(logits, OUTPUT_COUNT * width * sizeof *logits, comparison->test->hash);
    const float *probe = logits + (OUTPUT_COUNT - 1) * width;
    bool passed =
        compare_operations(comparison) &&
        (has_logits(subject, OUTPUT_COUNT, logits, width) ||
         error_set(error, ERROR_SETUP, "a whole pass has other bits than its operations one at a time")) &&
        compare_batches(subject, probe, error) && compare_samples(comparison, probe);
    free(logits);
    return passed;
}

bool self_test_measure(struct self_test *test, struct backend *subject, struct backend *reference,
                       const struct model_config *config, const struct model_settings *settings,
                       struct error *error) {
    struct test_layers *layers = test_layers_new(subject, reference, config, settings, test->seed, error);
    if (!layers) {
        return false;
    }
    bool passed = true;
    for (int i = 0; passed && i < layers->count; i++) {
        struct test_layer *layer = &layers->subjects[i];
        const struct arithmetic arithmetic = {subject->operand, model_config_quantization(&layer->config),
                                              settings->kv_fp8, layer->config.layers->mixer.head_size};
        passed = compare_layers(&(struct comparison){test, layer, &layers->references[i], arithmetic, error});
    }
    test_layers_free(layers);
    return passed;
}

bool self_test_run(struct backend *subject, struct backend *reference, const struct model_config *config,
                   const struct model_settings *settings, struct error *error) {
    return self_test_measure(&(struct self_test){0}, subject, reference, config, settings, error);
}

bool self_test_first_step(struct model *model, struct error *error) {
    struct backend *backend = model_backend(model);
    const int32_t zero = 0;
    const struct cache_groups *groups = &model_info(model)->cache_groups;
    int32_t *blocks = consecutive_blocks(0, groups->count + groups->state_blocks);
    const struct span span = {.row_count = 1, .state_in = NO_STATE, .state_rows = 1};
    model_submit_forward(model, &(struct batch){&zero, 1, &span, 1, blocks, 1, &zero, 1,
                                                blocks + groups->count, groups->state_blocks});
    free(blocks);
    backend->ops->submit_sample(backend, model_logits(model), NULL, 0);
    return backend->ops->wait(backend, NULL, error);
}
