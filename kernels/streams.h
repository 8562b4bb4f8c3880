/* The operations of a residual that is several streams side by side, each of the hidden size, and the
 * arithmetic that both back ends share. */
#pragma once

#include "kernels/elementwise.h"

enum {
    MAX_STREAMS = 4
};

/* Hyper-connections (mHC). With n streams and x = in * scale + base, `out` is
 *
 *     [n]      sigmoid(x) + epsilon      what a sublayer reads of each stream
 *     [n]      2 sigmoid(x)              what each stream gets of its result
 *     [n, n]   Sinkhorn of softmax(x)    what each stream, a row, gives to each, a column
 *
 * or only the first of the three. */
struct stream_weighing {
    const struct activation *in; /* as wide as `out` */
    const struct weight *scales; /* one for each of those parts */
    const struct weight *base;
    int count;
    int iterations;
    float epsilon;
};

/* Stream o of `out`, which has m of them and may be `streams` itself, becomes
 *
 *     the sum over s of weights[first_weight + s * m + o] * stream s, + weights[first_gain + o] * branch
 *
 * `out` is of any precision. */
struct stream_mixing {
    const struct activation *streams;
    int count;
    const struct activation *weights; /* NULL: each is 1 */
    int first_weight;
    const struct activation *branch; /* or NULL */
    int first_gain;
};

/* out [count] = the signed root of (stream s of `queries` . stream s of `keys`) / sqrt(size). */
struct stream_matching {
    const struct activation *queries; /* [count, size] */
    const struct activation *keys;    /* likewise, and perhaps more columns */
};

SHARED_FUNCTION float streams_signed_root(float dot, int size) {
    float score = dot / sqrtf((float)size);
    float root = sqrtf(math_clamp(fabsf(score), 1e-6F, INFINITY));
    return score == 0 ? 0.0F : copysignf(root, score);
}

/* Divides each row, or each column, by its sum + epsilon. */
SHARED_FUNCTION void streams_normalize(float matrix[MAX_STREAMS][MAX_STREAMS], bool by_rows, float epsilon) {
    for (int line = 0; line < MAX_STREAMS; line++) {
        float sum = 0;
        for (int i = 0; i < MAX_STREAMS; i++) {
            sum += by_rows ? matrix[line][i] : matrix[i][line];
        }
        float inverse = sum == 0 ? 0.0F : 1 / (sum + epsilon);
        for (int i = 0; i < MAX_STREAMS; i++) {
            *(by_rows ? &matrix[line][i] : &matrix[i][line]) *= inverse;
        }
    }
}

/* The matrix is padded with zeros, so that every loop has a constant length and it stays in registers. */
SHARED_FUNCTION void streams_sinkhorn(float *out, const float *in, const float *base, float scale,
                                      const struct stream_weighing *args) {
    int count = args->count;
    float matrix[MAX_STREAMS][MAX_STREAMS];
    for (int row = 0; row < MAX_STREAMS; row++) {
        float largest = -INFINITY;
        for (int column = 0; column < MAX_STREAMS; column++) {
            int index = row * count + column;
            float value = row < count && column < count ? in[index] * scale + base[index] : -INFINITY;
            matrix[row][column] = value;
            largest = value > largest ? value : largest;
        }
        for (int column = 0; column < MAX_STREAMS; column++) {
            matrix[row][column] = row < count ? math_exp(matrix[row][column] - largest) : 0.0F;
        }
    }
    streams_normalize(matrix, true, 0);
    for (int i = 0; i < MAX_STREAMS * MAX_STREAMS; i++) {
        bool is_padding = i / MAX_STREAMS >= count || i % MAX_STREAMS >= count;
        matrix[i / MAX_STREAMS][i % MAX_STREAMS] += is_padding ? 0.0F : args->epsilon;
    }
    streams_normalize(matrix, false, args->epsilon);
    for (int iteration = 1; iteration < args->iterations; iteration++) {
        streams_normalize(matrix, true, args->epsilon);
        streams_normalize(matrix, false, args->epsilon);
    }
    for (int i = 0; i < MAX_STREAMS * MAX_STREAMS; i++) {
        if (i / MAX_STREAMS < count && i % MAX_STREAMS < count) {
            out[i / MAX_STREAMS * count + i % MAX_STREAMS] = matrix[i / MAX_STREAMS][i % MAX_STREAMS];
        }
    }
}

/* One row, of `width` values. */
SHARED_FUNCTION void streams_weigh(float *out, const float *in, const float *scales, const float *base,
                                   int width, const struct stream_weighing *args) {
    int count = args->count;
    for (int i = 0; i < count; i++) {
        out[i] = function_apply(FUNCTION_SIGMOID, in[i] * scales[0] + base[i]) + args->epsilon;
    }
    if (width > count) {
        for (int i = count; i < 2 * count; i++) {
            out[i] = 2 * function_apply(FUNCTION_SIGMOID, in[i] * scales[1] + base[i]);
        }
        streams_sinkhorn(out + 2 * count, in + 2 * count, base + 2 * count, scales[2], args);
    }
}
