/* A state dict as torch.save writes it: a zip file with a pickle and a file for each storage, or, in the
 * older form, five pickles and then the storages. */
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "model/files/archive.h"
#include "model/files/pickle.h"
#include "model/files/stored_tensor.h"

/* ---- The state dict: each tensor is a view of a storage, whose bytes lie elsewhere. ---- */

struct storage {
    enum stored_type type;
    size_t size;      /* in bytes */
    const char *data; /* NULL until the file's reader has found it */
};

struct state_dict {
    const struct pickle_value *root;
    struct map storages; /* from key to struct storage; the caller frees the map and its values */
};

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

/* Whether a state dict may have this name in its pickle. */
static bool state_dict_knows(const char *name) {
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

/* NULL if `key` is, or if no storage has it. */
static struct storage *state_dict_storage(const struct state_dict *state, const struct pickle_value *key) {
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

/* Enters every storage that the pickle refers to. */
static bool state_dict_find_storages(struct state_dict *state, const struct pickle *pickle,
                                     struct error *error) {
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

/* A tensor as PyTorch keeps it: anywhere in a run of bytes, with any step along each axis. */
struct strided {
    const char *bytes;
    size_t size;
    int64_t offset;            /* in elements; not checked yet */
    int64_t strides[MAX_AXES]; /* likewise */
};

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

/* Gives its data to a tensor that has its type and shape. A copy is taken out of `copy_budget`, in bytes: a
 * stride of 0 could otherwise make a tensor of any size from one element. */
static bool strided_place(struct stored_tensor *tensor, const struct strided *view, size_t *copy_budget,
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

/* Adds the tensors to `list`. The size of their file bounds how much is copied. */
static bool state_dict_list(struct stored_list *list, const struct state_dict *state, size_t file_size,
                            struct error *error) {
    if (!state->root || state->root->kind != PICKLE_DICT) {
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

/* ---- The file around it, in either form. ---- */

static const char MAGIC_NUMBER[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/* The pickles of the older form. */
enum {
    MAGIC,
    VERSION,
    SYSTEM,
    TENSORS,
    STORAGE_KEYS,
    PICKLE_COUNT
};

enum {
    MAGIC_WITHIN_BYTES = 32
};

struct reader {
    struct byte_range file;
    struct pickle pickle;
    struct map entries; /* of the zip form */
    struct state_dict state;
    struct error *error;
};

static const struct byte_range *find_entry(const struct reader *reader, const char *folder,
                                           struct byte_range name) {
    struct buffer path = {0};
    buffer_append_text(&path, folder);
    buffer_append(&path, name.data, name.size);
    const struct byte_range *entry = map_get(&reader->entries, path.data, path.length);
    buffer_free(&path);
    return entry;
}

static void place_from_entry(void *reader, const void *key, size_t key_size, void *value) {
    struct storage *storage = value;
    const struct byte_range *entry = find_entry(reader, "data/", (struct byte_range){key, key_size});
    storage->data = entry && entry->size == storage->size ? entry->data : NULL;
}

static bool read_zip_form(struct reader *reader) {
    if (!archive_list(&reader->entries, reader->file, reader->error)) {
        return false;
    }
    const struct byte_range *order = find_entry(reader, "byteorder", (struct byte_range){""});
    if (order && !byte_range_is(*order, "little")) {
        return error_set(reader->error, ERROR_SETUP, "big-endian weights are not supported");
    }
    const struct byte_range *pickled = find_entry(reader, "data.pkl", (struct byte_range){""});
    if (!pickled) {
        return error_set(reader->error, ERROR_SETUP, "it is a zip file, but not one that torch.save wrote");
    }
    reader->state.root =
        pickle_read(&reader->pickle, &(struct cursor){*pickled}, state_dict_knows, reader->error);
    if (!reader->state.root || !state_dict_find_storages(&reader->state, &reader->pickle, reader->error)) {
        return false;
    }
    map_each(&reader->state.storages, place_from_entry, reader);
    return true;
}

/* Each is its number of elements, then its bytes. */
static bool place_in_sequence(struct reader *reader, struct cursor *input, const struct pickle_value *keys) {
    for (size_t i = 0; i < keys->items.count && !input->overran; i++) {
        struct storage *storage = state_dict_storage(&reader->state, pickle_item(keys, i, PICKLE_TEXT));
        uint64_t count = cursor_number(input, sizeof count);
        if (!storage || (!input->overran && count != storage->size / stored_type_bytes(storage->type))) {
            return error_set(reader->error, ERROR_SETUP, "its storages do not match its pickle" FETCH_AGAIN);
        }
        storage->data = cursor_take(input, storage->size).data;
    }
    return !input->overran || error_set(reader->error, ERROR_SETUP,
                                        "it is truncated, at %zu bytes" FETCH_AGAIN, reader->file.size);
}

static bool read_older_form(struct reader *reader) {
    struct byte_range file = reader->file;
    if (!memmem(file.data, MIN(file.size, MAGIC_WITHIN_BYTES), MAGIC_NUMBER, strlen(MAGIC_NUMBER))) {
        return error_set(reader->error, ERROR_SETUP, "it is not a file that torch.save wrote" FETCH_AGAIN);
    }
    struct cursor input = {file};
    const struct pickle_value *pickles[PICKLE_COUNT];
    for (int i = 0; i < PICKLE_COUNT; i++) {
        pickles[i] = pickle_read(&reader->pickle, &input, state_dict_knows, reader->error);
        if (!pickles[i]) {
            return false;
        }
    }
    reader->state.root = pickles[TENSORS];
    return state_dict_find_storages(&reader->state, &reader->pickle, reader->error) &&
           place_in_sequence(reader, &input, pickles[STORAGE_KEYS]);
}

bool pytorch_read(struct stored_list *list, const char *bytes, size_t size, struct error *error) {
    struct reader reader = {.file = {bytes, size}, .error = error};
    bool valid = (archive_is_zip(reader.file) ? read_zip_form(&reader) : read_older_form(&reader)) &&
                 state_dict_list(list, &reader.state, size, error);
    map_free(&reader.state.storages, free);
    map_free(&reader.entries, free);
    pickle_free(&reader.pickle);
    return valid;
}
