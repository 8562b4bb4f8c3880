#include "model/files/state_dict.h"

#include "base/memory.h"
#include "base/text.h"
#include "model/files/strided.h"

enum {
    MAX_NAME_BYTES = 1024,
    SPARE_COPY_BYTES = 1 << 20,
};

/* The items of a reference to a storage. Only the older form has the last. */
enum {
    REFERENCE_CLASS = 1,
    REFERENCE_KEY = 2,
    REFERENCE_COUNT = 4,
    REFERENCE_VIEW = 5,
};

/* The arguments that make a tensor. Any further one asks for negated or conjugated values. */
enum {
    ARGUMENT_STORAGE,
    ARGUMENT_OFFSET,
    ARGUMENT_SHAPE,
    ARGUMENT_STRIDES,
    PLAIN_ARGUMENT_COUNT = 6,
    ARGUMENT_TYPE = PLAIN_ARGUMENT_COUNT,
};

static const char MAKE_TENSOR[] = "torch._utils._rebuild_tensor_v2";
static const char MAKE_TYPED_TENSOR[] = "torch._utils._rebuild_tensor_v3";
static const char MAKE_PARAMETER[] = "torch._utils._rebuild_parameter";

/* Classes of storages, and then the types that have none. */
static const struct {
    const char *name;
    enum stored_type type;
} TYPES[] = {
    {"torch.FloatStorage", STORED_F32},
    {"torch.HalfStorage", STORED_F16},
    {"torch.BFloat16Storage", STORED_BF16},
    {"torch.DoubleStorage", STORED_F64},
    {"torch.CharStorage", STORED_I8},
    {"torch.ByteStorage", STORED_U8},
    {"torch.ShortStorage", STORED_I16},
    {"torch.IntStorage", STORED_I32},
    {"torch.LongStorage", STORED_I64},
    {"torch.BoolStorage", STORED_BOOL},
    {"torch.storage.UntypedStorage", STORED_U8},
    {"torch.float8_e4m3fn", STORED_F8_E4M3},
    {"torch.float8_e5m2", STORED_F8_E5M2},
};

static bool find_type(enum stored_type *type, const char *name) {
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (strcmp(name, TYPES[i].name) == 0) {
            *type = TYPES[i].type;
            return true;
        }
    }
    return false;
}

bool state_dict_knows(const char *name) {
    enum stored_type unused;
    return find_type(&unused, name) || strcmp(name, MAKE_TENSOR) == 0 ||
           strcmp(name, MAKE_TYPED_TENSOR) == 0 || strcmp(name, MAKE_PARAMETER) == 0;
}

static bool type_at(enum stored_type *type, const struct pickle_value *tuple, size_t index) {
    const struct pickle_value *name = pickle_item(tuple, index, PICKLE_NAME);
    return name && find_type(type, name->name);
}

/* Negative for anything but a count. */
static int64_t count_at(const struct pickle_value *tuple, size_t index) {
    const struct pickle_value *number = pickle_item(tuple, index, PICKLE_INTEGER);
    return number ? number->integer : -1;
}

static const struct pickle_value *key_of(const struct pickle_value *reference) {
    return pickle_item(pickle_item(reference, 0, PICKLE_TUPLE), REFERENCE_KEY, PICKLE_TEXT);
}

static bool is_short(const struct pickle_value *text) {
    return text && text->text.size <= MAX_NAME_BYTES;
}

struct storage *state_dict_storage(const struct state_dict *state, const struct pickle_value *key) {
    return is_short(key) ? map_get(&state->storages, key->text.data, key->text.size) : NULL;
}

static bool enter_storage(struct state_dict *state, const struct pickle_value *reference) {
    const struct pickle_value *fields = pickle_item(reference, 0, PICKLE_TUPLE);
    const struct pickle_value *key = key_of(reference);
    int64_t count = count_at(fields, REFERENCE_COUNT);
    struct storage storage = {0};
    if (!is_short(key) || count < 0 || !type_at(&storage.type, fields, REFERENCE_CLASS) ||
        __builtin_mul_overflow(count, stored_type_bytes(storage.type), &storage.size) ||
        (fields->items.count > REFERENCE_VIEW && !pickle_item(fields, REFERENCE_VIEW, PICKLE_NONE))) {
        return false;
    }
    const struct storage *known = state_dict_storage(state, key);
    if (known) {
        return known->size == storage.size && (known->type == storage.type || known->size == 0);
    }
    map_put(&state->storages, key->text.data, key->text.size, memory_copy(&storage, sizeof storage));
    return true;
}

bool state_dict_find_storages(struct state_dict *state, const struct pickle *pickle, struct error *error) {
    for (size_t i = 0; i < pickle->all.count; i++) {
        if (pickle->all.at[i]->kind == PICKLE_REFERENCE && !enter_storage(state, pickle->all.at[i])) {
            return error_set(error, ERROR_SETUP, "its pickle describes a storage wrongly" FETCH_AGAIN);
        }
    }
    return true;
}

/* NULL unless `call` is one of this function. */
static const struct pickle_value *arguments_of(const struct pickle_value *call, const char *function) {
    const struct pickle_value *name = pickle_item(call, 0, PICKLE_NAME);
    return name && strcmp(name->name, function) == 0 ? pickle_item(call, 1, PICKLE_TUPLE) : NULL;
}

static bool read_view(struct stored_tensor *tensor, struct strided *view,
                      const struct pickle_value *arguments) {
    const struct pickle_value *shape = pickle_item(arguments, ARGUMENT_SHAPE, PICKLE_TUPLE);
    const struct pickle_value *strides = pickle_item(arguments, ARGUMENT_STRIDES, PICKLE_TUPLE);
    if (!shape || !strides || shape->items.count != strides->items.count) {
        return false;
    }
    for (size_t axis = 0; axis < shape->items.count; axis++) {
        if (!stored_add_axis(tensor, count_at(shape, axis))) {
            return false;
        }
        view->strides[axis] = count_at(strides, axis);
    }
    view->offset = count_at(arguments, ARGUMENT_OFFSET);
    return true;
}

static bool add_tensor(struct stored_list *list, const struct state_dict *state, struct byte_range name,
                       const struct pickle_value *call, size_t *copy_budget, struct error *error) {
    const struct pickle_value *wrapped = arguments_of(call, MAKE_PARAMETER);
    call = wrapped ? pickle_item(wrapped, 0, PICKLE_CALL) : call;
    const struct pickle_value *typed = arguments_of(call, MAKE_TYPED_TENSOR);
    const struct pickle_value *arguments = typed ? typed : arguments_of(call, MAKE_TENSOR);
    if (!arguments || arguments->items.count != PLAIN_ARGUMENT_COUNT + (typed ? 1U : 0)) {
        return error_set(error, ERROR_SETUP, "it is not a plain tensor; save the model's state dict alone");
    }
    const struct storage *storage =
        state_dict_storage(state, key_of(pickle_item(arguments, ARGUMENT_STORAGE, PICKLE_REFERENCE)));
    if (!storage || !storage->data) {
        return error_set(error, ERROR_SETUP, "its storage is missing or of another size" FETCH_AGAIN);
    }
    enum stored_type type = storage->type;
    bool has_type = !typed || type_at(&type, typed, ARGUMENT_TYPE);
    struct stored_tensor *tensor = stored_list_add(list, name.data, name.size, type);
    struct strided view = {storage->data, storage->size};
    if (!has_type || !read_view(tensor, &view, arguments)) {
        return error_set(error, ERROR_SETUP, "its type or shape is not valid" FETCH_AGAIN);
    }
    return strided_place(tensor, &view, copy_budget, error);
}

bool state_dict_list(struct stored_list *list, const struct state_dict *state, size_t file_size,
                     struct error *error) {
    if (state->root->kind != PICKLE_DICT) {
        return error_set(error, ERROR_SETUP, "it holds something other than a state dict");
    }
    size_t copy_budget = 2 * file_size + SPARE_COPY_BYTES;
    for (size_t i = 0; i < state->root->items.count; i += 2) {
        const struct pickle_value *key = pickle_item(state->root, i, PICKLE_TEXT);
        if (!is_short(key) || memchr(key->text.data, 0, key->text.size) ||
            !text_is_valid(key->text.data, key->text.size)) {
            return error_set(error, ERROR_SETUP, "a key of its state dict is not a name");
        }
        const struct pickle_value *call = pickle_item(state->root, i + 1, PICKLE_CALL);
        if (!add_tensor(list, state, key->text, call, &copy_budget, error)) {
            return error_prefix(error, "tensor %.*s", (int)MIN(key->text.size, 200), key->text.data);
        }
    }
    return true;
}
