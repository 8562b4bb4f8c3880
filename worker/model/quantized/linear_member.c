#include <float.h>

#include "base/memory.h"
#include "model/quantized/linear_formats.h"

const struct stored_tensor *linear_member_peek(const struct linear *linear, const struct shards *shards,
                                               const char *linear_member) {
    char *name = memory_format("%s.%s", linear->name, linear_member);
    const struct stored_tensor *tensor = shards_peek(shards, name);
    free(name);
    return tensor;
}

static bool check_type(const struct stored_tensor *tensor, enum stored_type type, struct error *error) {
    if (type == STORED_F32) {
        enum dtype unused;
        return stored_float_dtype(&unused, tensor, error);
    }
    return tensor->type == type ||
           error_set(error, ERROR_SETUP, "tensor %s has the type %s where its format has %s", tensor->name,
                     stored_type_name(tensor->type), stored_type_name(type));
}

bool linear_member_take(struct linear *linear, enum linear_tensor role, struct shards *shards,
                        struct linear_member linear_member, struct error *error) {
    const struct stored_tensor *tensor = linear_member_peek(linear, shards, linear_member.name);
    if (!tensor) {
        char *name = memory_format("%s.%s", linear->name, linear_member.name);
        stored_report_missing(name, error);
        free(name);
        return false;
    }
    linear->tensors[role] = shards_take(shards, tensor->name);
    return check_type(tensor, linear_member.type, error) &&
           stored_tensor_check_shape(tensor, linear_member.shape, linear_member.rank, error);
}

float *linear_member_read_scales(const struct stored_tensor *scales, float lowest, struct error *error) {
    enum dtype dtype;
    if (!stored_float_dtype(&dtype, scales, error)) {
        return NULL;
    }
    int count = (int)(scales->size / stored_type_bytes(scales->type));
    const struct tensor row = tensor_dense(scales->data, dtype, 1, count);
    float *values = memory_new(count, sizeof *values);
    tensor_read_row(values, &row, 0);
    for (int i = 0; i < count; i++) {
        if (!(values[i] >= lowest && values[i] <= FLT_MAX)) {
            error_set(error, ERROR_SETUP, "tensor %s has the scale %g" FETCH_AGAIN, scales->name, values[i]);
            free(values);
            return NULL;
        }
    }
    return values;
}
