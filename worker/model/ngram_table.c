#include "model/ngram_table.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "model/quantized/host_matrix.h"

enum constant {
    MULTIPLIERS,
    HEAD_ROWS,
    FIRST_ROWS,
    CONSTANT_COUNT
};

static const char *const CONSTANT_NAMES[] = {
    [MULTIPLIERS] = "layer_multipliers",
    [HEAD_ROWS] = "ngram_heads_vocab_sizes",
    [FIRST_ROWS] = "ngram_heads_offsets",
};

struct ngram_table {
    struct linear *pieces;
    size_t count;
    size_t capacity;
    const struct stored_tensor *constants[CONSTANT_COUNT]; /* NULL for those that are not stored */
};

/* Frees `name`. */
static const struct stored_tensor *peek_at(const struct shards *shards, char *name) {
    const struct stored_tensor *tensor = shards_peek(shards, name);
    free(name);
    return tensor;
}

/* In FP8, whatever the checkpoint's scheme, all pieces have one `scale`. */
static bool take_scaled(struct linear *piece, struct shards *shards, const char *name,
                        struct linear_shape shape, const struct stored_tensor *scale, struct error *error) {
    *piece = (struct linear){
        .shape = shape,
        .scheme = {.published = QUANTIZATION_FP8, .block_rows = shape.outputs, .block_columns = shape.inputs},
        .tensors[LINEAR_SCALES] = scale,
    };
    snprintf(piece->name, sizeof piece->name, "%s", name);
    const struct linear_member weight = {"weight", STORED_F8_E4M3, 2, {shape.outputs, shape.inputs}};
    enum dtype unused;
    return linear_member_take(piece, LINEAR_WEIGHT, shards, weight, error) &&
           stored_float_dtype(&unused, scale, error) &&
           (scale->rank == 0 || stored_tensor_check_shape(scale, (const int[]){1}, 1, error));
}

static bool take_pieces(struct ngram_table *table, struct shards *shards,
                        const struct weight_mapping *mapping, const struct quantization_scheme *scheme,
                        struct error *error) {
    const struct module *whole = &mapping->modules[0];
    bool is_whole = peek_at(shards, memory_format("%s.weight", whole->name)) != NULL;
    char *scale_name = memory_format("%s.weight_scale", whole->name);
    const struct stored_tensor *scale = shards_take(shards, scale_name);
    free(scale_name);
    bool taken = true;
    for (int left = whole->rows; taken && left > 0;) {
        char *name = is_whole ? memory_format("%s", whole->name)
                              : memory_format("%s.shard_%zu", whole->name, table->count);
        const struct stored_tensor *piece = peek_at(shards, memory_format("%s.weight", name));
        int rows =
            !is_whole && piece && piece->rank == 2 && piece->shape[0] > 0 ? MIN(piece->shape[0], left) : left;
        table->pieces = memory_grow(table->pieces, &table->capacity, table->count + 1, sizeof *table->pieces);
        struct linear *next = &table->pieces[table->count++];
        const struct linear_shape shape = {rows, mapping->columns};
        taken = scale ? take_scaled(next, shards, name, shape, scale, error)
                      : linear_take(next, shards, scheme, name, shape, error);
        left -= rows;
        free(name);
    }
    return taken;
}

struct ngram_table *ngram_table_take(struct shards *shards, const struct weight_mapping *mapping,
                                     const struct quantization_scheme *scheme, struct error *error) {
    struct ngram_table *table = memory_new(1, sizeof *table);
    const char *module = mapping->modules[0].name;
    for (int i = 0; i < CONSTANT_COUNT; i++) {
        char *name =
            memory_format("%.*s.%s", (int)(strrchr(module, '.') - module), module, CONSTANT_NAMES[i]);
        table->constants[i] = shards_take(shards, name);
        free(name);
    }
    if (!take_pieces(table, shards, mapping, scheme, error)) {
        ngram_table_free(table);
        return NULL;
    }
    return table;
}

void ngram_table_free(struct ngram_table *table) {
    if (table) {
        free(table->pieces);
        free(table);
    }
}

static bool check_constants(const struct ngram_table *table, const struct ngram_hash *hash,
                            struct error *error) {
    int64_t first_rows[MAX_NGRAM_HEADS] = {0};
    for (int head = 1; head < hash->heads; head++) {
        first_rows[head] = first_rows[head - 1] + hash->head_rows[head - 1];
    }
    const int64_t *const expected[] = {
        [MULTIPLIERS] = hash->multipliers, [HEAD_ROWS] = hash->head_rows, [FIRST_ROWS] = first_rows};
    for (int i = 0; i < CONSTANT_COUNT; i++) {
        const struct stored_tensor *stored = table->constants[i];
        size_t size = (i == MULTIPLIERS ? hash->size : hash->heads) * sizeof(int64_t);
        if (stored && (stored->size != size || memcmp(stored->data, expected[i], size) != 0)) {
            return error_set(error, ERROR_SETUP,
                             "tensor %.200s is not what config.json implies" USE_MATCHING_FILES,
                             stored->name);
        }
    }
    return true;
}

bool ngram_table_load(const struct ngram_table *table, const struct weight_mapping *mapping,
                      struct backend *backend, bool *maps, size_t *bytes, struct error *error) {
    int count = (int)table->count;
    struct host_matrix *matrices = memory_new(count, sizeof *matrices);
    struct tensor *parts = memory_new(count, sizeof *parts);
    bool loaded = check_constants(table, mapping->hash, error);
    for (int i = 0; loaded && i < count; i++) {
        loaded = linear_convert(&matrices[i], &table->pieces[i], LINEAR_QUANTIZABLE, error);
        if (loaded && WEIGHT_FORMATS[matrices[i].tensor.dtype].has_zeros) {
            host_matrix_to_f32(&matrices[i]);
        }
    }
    loaded = loaded && linear_reconcile(matrices, count, false, error);
    if (loaded) {
        for (int i = 0; i < count; i++) {
            parts[i] = matrices[i].tensor;
            *maps = *maps && !matrices[i].elements && !WEIGHT_FORMATS[parts[i].dtype].is_quantized;
            *bytes += tensor_device_bytes(&parts[i]);
        }
        *mapping->destination = (*maps ? backend->ops->map_weight : backend->ops->load_weight)(
            backend, mapping->kind, parts, count, error);
    }
    for (int i = 0; i < count; i++) {
        host_matrix_free(&matrices[i]);
    }
    free(matrices);
    free(parts);
    return loaded && *mapping->destination;
}

void ngram_table_digest(const struct ngram_table *table, struct digester *loaded,
                        struct digester *published) {
    for (size_t i = 0; i < table->count; i++) {
        linear_digest(loaded, published, &table->pieces[i]);
        linear_release(&table->pieces[i]);
    }
}
