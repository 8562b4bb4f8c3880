#include "kernels/cpu/plain_ops.h"

struct lookup {
    const struct row *rows;
    struct activation *out;
    const struct embedding *embedding;
};

/* Reads the packed matrix, so that a model whose last matmul shares the table holds it once. */
static void embed_row(const void *task, int index) {
    const struct lookup *lookup = task;
    const struct embedding *embedding = lookup->embedding;
    const struct row *row = &lookup->rows[index];
    int width = embedding->tokens->inputs;
    float *out = activation_row(lookup->out, index);
    matrix_read_row(out, embedding->tokens, row->token);
    for (int i = 0; i < width; i++) {
        out[i] *= embedding->scale;
    }
    if (embedding->positions) {
        for (int i = 0; i < width; i++) {
            out[i] += matrix_element(embedding->positions, row->position, i);
        }
    }
}

void cpu_embed(struct step *step, struct activation *out, const struct embedding *embedding) {
    struct lookup lookup = {step->rows, out, embedding};
    step_each_row(step, embed_row, &lookup, step->batch->row_count);
}

struct rope_table_task {
    const struct row *rows;
    struct activation *out;
    const struct weight *frequencies;
    float magnitude;
};

static void fill_row(const void *task, int row) {
    const struct rope_table_task *table = task;
    int count = table->frequencies->outputs;
    float position = (float)table->rows[row].position;
    float *cosines = activation_row(table->out, row);
    float *sines = cosines + count;
    for (int i = 0; i < count; i++) {
        math_sincos(&sines[i], &cosines[i], position * table->frequencies->values[i]);
        sines[i] *= table->magnitude;
        cosines[i] *= table->magnitude;
    }
}

void cpu_rope_table(struct step *step, struct activation *out, const struct weight *frequencies,
                    float magnitude) {
    struct rope_table_task table = {step->rows, out, frequencies, magnitude};
    step_each_row(step, fill_row, &table, step->batch->row_count);
}

void cpu_gather(struct step *step, struct activation *out, const struct activation *in) {
    const struct batch *batch = step->batch;
    bool scatters = out->extent == EXTENT_ROWS;
    for (int i = 0; i < batch->output_count; i++) {
        int row = batch->output_rows[i];
        memcpy(activation_row(out, scatters ? row : i), activation_row(in, scatters ? i : row),
               in->width * in->element_bytes);
    }
}

void cpu_write(struct backend *backend, struct activation *out, const float *values, int rows) {
    (void)backend;
    for (int row = 0; row < rows; row++) {
        void *to = activation_row(out, row);
        for (int i = 0; i < out->width; i++) {
            float value = *values++;
            if (out->precision == PRECISION_F32) {
                ((float *)to)[i] = value;
            } else if (out->element_bytes == sizeof(float)) {
                ((float *)to)[i] = math_from_bf16(math_to_bf16(value));
            } else {
                ((uint16_t *)to)[i] = math_to_bf16(value);
            }
        }
    }
}

void cpu_read(struct backend *backend, float *values, const struct activation *in, int rows) {
    (void)backend;
    bool is_float = in->element_bytes == sizeof(float);
    for (int row = 0; row < rows; row++) {
        const void *from = activation_row(in, row);
        for (int i = 0; i < in->width; i++) {
            *values++ = is_float ? ((const float *)from)[i] : math_from_bf16(((const uint16_t *)from)[i]);
        }
    }
}
