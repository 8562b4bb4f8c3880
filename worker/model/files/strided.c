#include "model/files/strided.h"

#include <string.h>

#include "base/memory.h"

static bool is_inside(const struct stored_tensor *tensor, const struct strided *view) {
    int64_t last = view->offset;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = 0;
        if (view->strides[axis] < 0 ||
            __builtin_mul_overflow(view->strides[axis], tensor->shape[axis] - 1, &reach) ||
            __builtin_add_overflow(last, reach, &last)) {
            return false;
        }
    }
    return view->offset >= 0 && (uint64_t)last < view->size / stored_type_bytes(tensor->type);
}

static bool is_row_major(const struct stored_tensor *tensor, const struct strided *view) {
    uint64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] > 1 && (uint64_t)view->strides[axis] != stride) {
            return false;
        }
        stride *= tensor->shape[axis];
    }
    return true;
}

/* Returns the end of what it wrote. */
static char *gather(char *out, const char *from, const struct stored_tensor *tensor, const int64_t *strides,
                    int axis) {
    size_t element_bytes = stored_type_bytes(tensor->type);
    for (int64_t i = 0; i < tensor->shape[axis]; i++) {
        const char *at = from + i * strides[axis] * element_bytes;
        out = axis + 1 < tensor->rank ? gather(out, at, tensor, strides, axis + 1)
                                      : mempcpy(out, at, element_bytes);
    }
    return out;
}

bool strided_place(struct stored_tensor *tensor, const struct strided *view, size_t *copy_budget,
                   struct error *error) {
    tensor->data = view->bytes;
    if (tensor->size == 0) {
        return true;
    }
    if (!is_inside(tensor, view)) {
        return error_set(error, ERROR_SETUP, "it reaches outside its storage" FETCH_AGAIN);
    }
    tensor->data += view->offset * stored_type_bytes(tensor->type);
    if (is_row_major(tensor, view)) {
        return true;
    }
    if (tensor->size > *copy_budget) {
        return error_set(error, ERROR_SETUP, "its strides make it far larger than its file");
    }
    *copy_budget -= tensor->size;
    tensor->copy = memory_new(tensor->size, 1);
    gather(tensor->copy, tensor->data, tensor, view->strides, 0);
    tensor->data = tensor->copy;
    return true;
}
