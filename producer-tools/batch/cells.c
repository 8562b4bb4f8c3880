#include "producer-tools/batch/cells.h"

#include <string.h>

#include "producer-tools/batch/columns.h"
#include "producer-tools/shared/job_line.h"
#include "protocol/json_text.h"

enum {
    MAX_SUGGESTIONS = 1000
};

/* Appends a member's name, or an item's index. */
static void append_step(struct buffer *out, const struct json_slice_cursor *cursor) {
    if (json_slice_type(cursor->container) == JSON_OBJECT) {
        json_slice_append_text(out, &cursor->key);
    } else {
        buffer_format(out, "%zu", cursor->count - 1);
    }
}

static bool has_value(const struct json_slice *value) {
    return json_slice_type(value) != JSON_NULL && !job_line_is_nan(value);
}

static struct json_slice find(const struct json_slice *container, const char *path, struct buffer *step) {
    struct json_slice found = {0};
    for (struct json_slice_cursor cursor = {.container = container}; json_slice_next(&cursor);) {
        buffer_truncate(step, 0);
        append_step(step, &cursor);
        if (step->length > strlen(path) || memcmp(path, buffer_text(step), step->length) != 0) {
            continue;
        }
        const char *rest = path + step->length;
        if (!*rest && has_value(&cursor.value)) {
            return cursor.value;
        }
        if (!found.text && (!*rest || *rest == '.')) {
            found = *rest ? find(&cursor.value, rest + 1, step) : cursor.value;
        }
    }
    return found;
}

struct json_slice cells_find(const struct cells *cells, const char *column) {
    struct buffer step = {0};
    struct json_slice found = find(&cells->object, column, &step);
    buffer_free(&step);
    return found;
}

/* Lists the paths under `path`, less those too long to be like `wanted`. */
static void list_paths(json_t *paths, struct buffer *path, const struct json_slice *container,
                       const char *wanted) {
    size_t length = path->length;
    struct json_slice_cursor cursor = {.container = container};
    while (json_array_size(paths) < MAX_SUGGESTIONS && json_slice_next(&cursor)) {
        buffer_truncate(path, length);
        append_step(path, &cursor);
        if (path->length > 2 * strlen(wanted) + 2) {
            continue;
        }
        json_array_append_new(paths, json_string_nocheck(buffer_text(path)));
        buffer_append_text(path, ".");
        list_paths(paths, path, &cursor.value, wanted);
    }
}

bool cells_report_missing(const struct cells *cells, const char *column, struct error *error) {
    json_t *paths = json_array();
    struct buffer path = {0};
    list_paths(paths, &path, &cells->object, column);
    columns_report_missing(column, paths, error);
    buffer_free(&path);
    json_decref(paths);
    return false;
}

bool cells_append_text(struct buffer *out, const struct cells *cells, const char *column,
                       struct error *error) {
    if (cells->csv_reader) {
        return csv_reader_append_cell(out, cells->csv_reader, column, error);
    }
    struct json_slice value = cells_find(cells, column);
    if (!has_value(&value)) {
        return cells_report_missing(cells, column, error);
    }
    (json_slice_type(&value) == JSON_STRING ? json_slice_append_text : json_slice_append_compact)(out,
                                                                                                  &value);
    return true;
}

bool cells_append_json(struct buffer *out, const struct cells *cells, const char *column,
                       struct error *error) {
    if (!cells->csv_reader) {
        struct json_slice value = cells_find(cells, column);
        if (!has_value(&value)) {
            return cells_report_missing(cells, column, error);
        }
        job_line_append_value(out, &value);
        return true;
    }
    struct buffer text = {0};
    bool found = csv_reader_append_cell(&text, cells->csv_reader, column, error);
    if (found) {
        json_text_append_string(out, buffer_text(&text), text.length);
    }
    buffer_free(&text);
    return found;
}
