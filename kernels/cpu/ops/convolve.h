/* The causal convolution. An item is one slice of the channels, over all rows of one span. */
#pragma once

#include "kernels/cpu/ops/epilogue.h"
#include "kernels/cpu/step.h"

enum {
    CONVOLUTION_AHEAD_ROWS = 4
};

struct convolution_task {
    const struct batch *batch;
    struct activation *out;
    const struct convolution *convolution;
    int slices;
};

struct convolution_item {
    const struct convolution *convolution;
    const struct span *span;
    const float *history; /* NULL at the start of a sequence */
    int first_channel;
    int channels;
};

/* The item's inputs in a row of its span, or if `row` is negative, before it. */
ALWAYS_INLINE const float *convolution_inputs(const struct convolution_item *item, int row) {
    static const float zeros[CONVOLUTION_SLICE];
    const struct convolution *convolution = item->convolution;
    if (row >= 0) {
        const float *all = activation_row(convolution->in, item->span->first_row + row);
        return all + convolution->first_input + item->first_channel;
    }
    int kept = row + convolution_history(&convolution->shape);
    return item->history ? item->history + kept * CONVOLUTION_SLICE : zeros;
}

ALWAYS_INLINE void convolve_row(float *out, const struct convolution_item *item, int row) {
    const struct convolution *convolution = item->convolution;
    const struct convolution_shape shape = convolution->shape;
    const float *inputs[MAX_HISTORY + 1];
    for (int tap = 0; tap < shape.taps; tap++) {
        inputs[tap] = convolution_inputs(item, row - (shape.taps - 1 - tap) * shape.dilation);
    }
    const float *weights = convolution->weights->values + item->first_channel;
    const float *bias = convolution->bias ? convolution->bias->values + item->first_channel : NULL;
    bool silu = convolution->silu;
    for (int i = 0, end = item->channels; i < end; i += LANES) {
        vec sum = bias ? vec_load(bias + i) : vec_all(0);
        for (int tap = 0; tap < shape.taps; tap++) {
            sum = vec_fma(vec_load(weights + tap * shape.channels + i), vec_load(inputs[tap] + i), sum);
        }
        vec_store(out + i, silu ? vec_times_sigmoid(sum, sum) : sum);
    }
}

static void convolve_item(const void *context, int index, int thread) {
    (void)thread;
    const struct convolution_task *task = context;
    const struct convolution *convolution = task->convolution;
    const struct span *span = &task->batch->spans[index / task->slices];
    int slice = index % task->slices;
    int first_channel = slice * CONVOLUTION_SLICE;
    const struct convolution_item item = {
        .convolution = convolution,
        .span = span,
        .history = state_in(convolution->pool, task->batch, span, convolution->state, slice),
        .first_channel = first_channel,
        .channels = MIN(CONVOLUTION_SLICE, convolution->shape.channels - first_channel),
    };
    size_t bytes = item.channels * sizeof(float);
    for (int row = 0; row < span->row_count; row++) {
        float *out = (float *)activation_row(task->out, span->first_row + row) + first_channel;
        if (row + CONVOLUTION_AHEAD_ROWS < span->row_count) {
            prefetch_span(convolution_inputs(&item, row + CONVOLUTION_AHEAD_ROWS), bytes);
            prefetch_for_writing(out + CONVOLUTION_AHEAD_ROWS * task->out->stride, bytes);
        }
        convolve_row(out, &item, row);
    }
    /* Oldest first, since the new history may be where the old one is. */
    float *kept = state_out(convolution->pool, task->batch, span, convolution->state, slice);
    int history = convolution_history(&convolution->shape);
    for (int i = 0; i < history; i++) {
        memcpy(kept + i * CONVOLUTION_SLICE, convolution_inputs(&item, span->state_rows - history + i),
               bytes);
    }
}

static void convolve(struct step *step, struct activation *out, const struct convolution *convolution) {
    struct convolution_task task = {step->batch, out, convolution,
                                    convolution_state_shape(&convolution->shape).slices};
    threads_run(step->threads, convolve_item, &task, step->batch->span_count * task.slices);
}
