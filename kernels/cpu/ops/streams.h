/* kernels/streams.h. */
#pragma once

#include "kernels/cpu/ops/columns.h"

struct streams_task {
    struct activation *out;
    const void *args;
};

static void weigh_streams_row(const void *task, int row) {
    const struct activation *out = ((const struct streams_task *)task)->out;
    const struct stream_weighing *args = ((const struct streams_task *)task)->args;
    streams_weigh(activation_row(out, row), activation_row(args->in, row), args->scales->values,
                  args->base->values, out->width, args);
}

static void weigh_streams(struct step *step, struct activation *out, const struct stream_weighing *args) {
    step_each_row(step, weigh_streams_row, &(struct streams_task){out, args}, step_row_count(step, out));
}

static void mix_streams_row(const void *task, int row) {
    const struct activation *out = ((const struct streams_task *)task)->out;
    const struct stream_mixing args =
        *(const struct stream_mixing *)((const struct streams_task *)task)->args;
    int size = args.streams->width / args.count;
    int outputs = out->width / size;
    const float *streams = activation_row(args.streams, row);
    const float *weights = args.weights ? activation_row(args.weights, row) : NULL;
    const float *branch = args.branch && weights ? activation_row(args.branch, row) : NULL;
    for (int i = 0; i < size; i += LANES) {
        vec values[MAX_STREAMS];
        for (int stream = 0; stream < args.count; stream++) {
            values[stream] = load_floats(streams + stream * size + i, size - i);
        }
        for (int output = 0; output < outputs; output++) {
            vec sum = branch ? vec_mul(vec_all(weights[args.first_gain + output]),
                                       load_floats(branch + i, size - i))
                             : vec_all(0);
            for (int stream = 0; stream < args.count; stream++) {
                float weight = weights ? weights[args.first_weight + stream * outputs + output] : 1;
                sum = vec_fma(vec_all(weight), values[stream], sum);
            }
            store_columns(activation_row(out, row), out->precision == PRECISION_F32, output * size + i,
                          size - i, sum);
        }
    }
}

static void mix_streams(struct step *step, struct activation *out, const struct stream_mixing *args) {
    step_each_row(step, mix_streams_row, &(struct streams_task){out, args}, step_row_count(step, out));
}

static void match_streams_row(const void *task, int row) {
    const struct activation *out = ((const struct streams_task *)task)->out;
    const struct stream_matching *args = ((const struct streams_task *)task)->args;
    int size = args->queries->width / out->width;
    const float *query = activation_row(args->queries, row);
    const float *key = activation_row(args->keys, row);
    for (int stream = 0; stream < out->width; stream++, query += size, key += size) {
        vec sums = vec_all(0);
        for (int i = 0; i < size; i += LANES) {
            sums = vec_fma(load_floats(query + i, size - i), load_floats(key + i, size - i), sums);
        }
        ((float *)activation_row(out, row))[stream] = streams_signed_root(vec_sum(sums), size);
    }
}

static void match_streams(struct step *step, struct activation *out, const struct stream_matching *args) {
    step_each_row(step, match_streams_row, &(struct streams_task){out, args}, step_row_count(step, out));
}
