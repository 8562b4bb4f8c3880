#include "model/files/archive.h"

#include <string.h>

#include "base/memory.h"
#include "model/files/stored_tensor.h"

static const char LOCAL_HEADER[] = "PK\3\4";
static const char DIRECTORY_ENTRY[] = "PK\1\2";
static const char END[] = "PK\5\6";
static const char ZIP64_END_LOCATOR[] = "PK\6\7";
static const char ZIP64_END[] = "PK\6\6";

enum {
    SIGNATURE_BYTES = 4,
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    ZIP64_FIELDS_TAG = 1,
    METHOD_STORED = 0,
};

struct entry {
    struct byte_range name;
    int method;
    uint64_t size;
    uint64_t stored_size;
    uint64_t header_offset;
};

static bool accept(struct cursor *cursor, const char *signature) {
    return byte_range_is(cursor_take(cursor, SIGNATURE_BYTES), signature);
}

static uint64_t number_after(struct cursor *cursor, size_t skipped, size_t size) {
    cursor_take(cursor, skipped);
    return cursor_number(cursor, size);
}

bool archive_is_zip(struct byte_range file) {
    return accept(&(struct cursor){file}, LOCAL_HEADER);
}

/* An archive that 32 bits cannot describe has a second end record, which a locator points to. */
static bool read_end(struct cursor *directory, uint64_t *count, struct byte_range file, size_t end_offset) {
    struct cursor end = cursor_at(file, end_offset);
    if (!accept(&end, END)) {
        return false;
    }
    *count = number_after(&end, 6, 2);
    uint64_t offset = number_after(&end, 4, 4);
    struct cursor locator = cursor_at(file, end_offset - LOCATOR_BYTES);
    if (accept(&locator, ZIP64_END_LOCATOR)) {
        end = cursor_at(file, number_after(&locator, 4, 8));
        if (!accept(&end, ZIP64_END)) {
            return false;
        }
        *count = number_after(&end, 28, 8);
        offset = number_after(&end, 8, 8);
    }
    *directory = cursor_at(file, offset);
    return !end.overran;
}

/* A comment may follow the end record. */
static bool find_directory(struct cursor *directory, uint64_t *count, struct byte_range file) {
    for (size_t back = END_BYTES; back <= MIN(file.size, END_BYTES + UINT16_MAX); back++) {
        if (read_end(directory, count, file, file.size - back)) {
            return true;
        }
    }
    return false;
}

static void read_zip64_fields(struct entry *entry, struct cursor extras) {
    uint64_t *fields[] = {&entry->size, &entry->stored_size, &entry->header_offset};
    while (extras.rest.size > 0 && !extras.overran) {
        uint64_t tag = cursor_number(&extras, 2);
        struct cursor values = {cursor_take(&extras, cursor_number(&extras, 2))};
        for (size_t i = 0; tag == ZIP64_FIELDS_TAG && i < COUNT_OF(fields); i++) {
            if (*fields[i] == UINT32_MAX) {
                *fields[i] = cursor_number(&values, 8);
            }
        }
    }
}

static bool read_entry(struct entry *entry, struct cursor *directory) {
    bool signed_right = accept(directory, DIRECTORY_ENTRY);
    entry->method = (int)number_after(directory, 6, 2);
    entry->stored_size = number_after(directory, 8, 4);
    entry->size = cursor_number(directory, 4);
    size_t name_size = cursor_number(directory, 2);
    size_t extras_size = cursor_number(directory, 2);
    size_t comment_size = cursor_number(directory, 2);
    entry->header_offset = number_after(directory, 8, 4);
    entry->name = cursor_take(directory, name_size);
    read_zip64_fields(entry, (struct cursor){cursor_take(directory, extras_size)});
    cursor_take(directory, comment_size);
    return signed_right && !directory->overran;
}

static bool find_data(struct byte_range *data, const struct entry *entry, struct byte_range file) {
    struct cursor header = cursor_at(file, entry->header_offset);
    bool signed_right = accept(&header, LOCAL_HEADER);
    size_t name_size = number_after(&header, 22, 2);
    cursor_take(&header, name_size + cursor_number(&header, 2));
    *data = cursor_take(&header, entry->stored_size);
    return signed_right && !header.overran;
}

static void add_entry(struct map *entries, struct byte_range name, struct byte_range data) {
    const char *slash = memchr(name.data, '/', name.size);
    size_t start = slash ? slash + 1 - name.data : 0;
    free(map_get(entries, name.data + start, name.size - start));
    map_put(entries, name.data + start, name.size - start, memory_copy(&data, sizeof data));
}

bool archive_list(struct map *entries, struct byte_range file, struct error *error) {
    struct cursor directory;
    uint64_t count = 0;
    if (!find_directory(&directory, &count, file)) {
        return error_set(error, ERROR_SETUP, "it is truncated, at %zu bytes" FETCH_AGAIN, file.size);
    }
    for (uint64_t i = 0; i < count; i++) {
        struct entry entry;
        struct byte_range data;
        if (!read_entry(&entry, &directory) || !find_data(&data, &entry, file)) {
            return error_set(error, ERROR_SETUP, "its zip directory is damaged" FETCH_AGAIN);
        }
        if (entry.method != METHOD_STORED) {
            return error_set(error, ERROR_SETUP, "it is compressed; use the file as torch.save wrote it");
        }
        add_entry(entries, entry.name, data);
    }
    return true;
}
