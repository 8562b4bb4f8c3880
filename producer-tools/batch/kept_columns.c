#include "producer-tools/batch/kept_columns.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "producer-tools/shared/job_line.h"
#include "protocol/json_text.h"

enum {
    MAX_MEMBER_COLUMNS = 1000,
    MAX_NAME_BYTES = 1024,
};

struct kept_columns kept_columns_start(const struct batch_settings *settings) {
    struct kept_columns kept = {settings, json_object()};
    for (size_t i = 0; i < json_array_size(settings->keep); i++) {
        json_object_set_new(kept.names, json_string_value(json_array_get(settings->keep, i)), json_false());
    }
    kept.unseen_count = json_object_size(kept.names);
    return kept;
}

/* A repeated name gets a number, as in pandas: a, a.1, a.2. */
static void survey_header(struct kept_columns *kept, const struct csv_reader *csv_reader) {
    struct buffer name = {0};
    for (size_t i = json_object_size(kept->names); i < csv_reader_width(csv_reader); i++) {
        const char *cell = json_string_value(json_array_get(csv_reader->header, i));
        buffer_truncate(&name, 0);
        text_append_valid(&name, cell, strlen(cell));
        size_t length = name.length;
        for (int repeat = 1; json_object_get(kept->names, buffer_text(&name)); repeat++) {
            buffer_truncate(&name, length);
            buffer_format(&name, ".%d", repeat);
        }
        json_object_set_new(kept->names, buffer_text(&name), json_true());
    }
    buffer_free(&name);
}

static void survey_members(struct kept_columns *kept, const struct json_slice *object) {
    struct buffer name = {0};
    for (struct json_slice_cursor cursor = {.container = object};
         !kept->fault.code && json_slice_next(&cursor);) {
        buffer_truncate(&name, 0);
        json_slice_append_text(&name, &cursor.key);
        json_object_set_new(kept->names, buffer_text(&name), json_true());
        if (json_object_size(kept->names) > MAX_MEMBER_COLUMNS || name.length > MAX_NAME_BYTES) {
            error_set(
                &kept->fault, ERROR_SETUP,
                "its lines have more than %d columns, or a name of more than %d bytes: choose some with "
                "--keep, or write JSON lines",
                MAX_MEMBER_COLUMNS, MAX_NAME_BYTES);
        }
    }
    buffer_free(&name);
}

/* A line may lack a column, but one that all lines lack is misspelt. */
static void survey_given(struct kept_columns *kept, const struct cells *cells) {
    const char *name;
    json_t *seen;
    json_object_foreach (kept->names, name, seen) {
        if (json_is_false(seen) && (cells->csv_reader || cells_find(cells, name).text)) {
            json_object_set_new(kept->names, name, json_true());
            kept->unseen_count--;
        }
    }
}

void kept_columns_scan(struct kept_columns *kept, const struct cells *cells) {
    if (!kept->settings->keep_all) {
        survey_given(kept, cells);
    } else if (cells->csv_reader) {
        survey_header(kept, cells->csv_reader);
    } else if (kept->settings->delimiter) {
        survey_members(kept, &cells->object);
    }
}

bool kept_columns_want_rows(const struct kept_columns *kept) {
    return kept->settings->keep_all || kept->unseen_count > 0;
}

bool kept_columns_check(const struct kept_columns *kept, struct error *error) {
    const char *name;
    json_t *seen;
    json_object_foreach (kept->names, name, seen) {
        if (json_is_false(seen)) {
            return error_set(error, ERROR_SETUP, "no line has the column \"%s\" of --keep", name);
        }
    }
    if (kept->fault.code) {
        *error = kept->fault;
    }
    return !kept->fault.code;
}

/* A row may end before a column, which is then null. */
static bool append_cell(struct buffer *out, const struct csv_reader *csv_reader, const json_t *exact,
                        size_t index, struct error *error) {
    const json_t *cell = json_array_get(exact, index);
    bool is_sound = !cell || csv_reader_check_cell(csv_reader, index, error);
    json_text_append(out, cell && is_sound ? cell : json_null());
    return is_sound;
}

bool kept_columns_append(struct buffer *out, const struct kept_columns *kept, const struct cells *cells,
                         struct error *error) {
    if (kept->settings->keep_all && !cells->csv_reader) {
        job_line_append_value(out, &cells->object);
        return true;
    }
    if (json_object_size(kept->names) == 0) {
        return true;
    }
    json_t *exact = cells->csv_reader ? csv_reader_exact_cells(cells->csv_reader) : NULL;
    bool is_sound = true;
    size_t count = 0;
    const char *name;
    json_t *seen;
    json_object_foreach (kept->names, name, seen) {
        buffer_append_text(out, count == 0 ? "{" : ",");
        json_text_append_string(out, name, strlen(name));
        buffer_append_text(out, ":");
        if (cells->csv_reader) {
            size_t index = kept->settings->keep_all ? count : csv_reader_find_column(cells->csv_reader, name);
            is_sound &= append_cell(out, cells->csv_reader, exact, index, error);
        } else {
            struct json_slice value = cells_find(cells, name);
            job_line_append_value(out, &value);
        }
        count++;
    }
    buffer_append_text(out, "}");
    json_decref(exact);
    return is_sound;
}
