#include "model/files/pytorch.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "model/files/archive.h"
#include "model/files/state_dict.h"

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
