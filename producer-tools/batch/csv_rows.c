#include "producer-tools/batch/csv_rows.h"

#include <csv.h>
#include <string.h>

#include "base/memory.h"
#include "protocol/json_slice.h"

enum {
    USAGE_COLUMNS = 3 /* in the order of the members of `usage` */
};

/* The members of a row of JSON that have columns. All others go into `extra`. */
enum member {
    MEMBER_LINE,
    MEMBER_ID,
    MEMBER_TEXT,
    MEMBER_FINISH_REASON,
    MEMBER_USAGE,
    MEMBER_ERROR,
    MEMBER_INPUT,
    MEMBER_COUNT,
};

static const char *const MEMBER_KEYS[MEMBER_COUNT] = {
    "\"line\"", "\"id\"", "\"text\"", "\"finish_reason\"", "\"usage\"", "\"error\"", "\"input\""};

/* Those after the kept ones. */
static const char *const ANSWER_COLUMNS[] = {
    "text", "finish_reason", "prompt_tokens", "completion_tokens", "cached_tokens", "extra", "error"};

/* Spreadsheets in East Asian locales take the full-width signs too. */
static const char *const FORMULA_STARTS[] = {"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"};

static bool is_signed_number(const char *text, size_t length) {
    if (*text != '+' && *text != '-') {
        return false;
    }
    size_t end = 1 + strspn(text + 1, "0123456789.,");
    if (end > 1 && (text[end] == 'e' || text[end] == 'E')) {
        end += 1 + (text[end + 1] == '+' || text[end + 1] == '-');
        end += strspn(text + end, "0123456789");
    }
    return end == length;
}

/* Some spreadsheets drop white space and NULs before they look. */
static bool could_be_formula(const char *text, size_t length) {
    size_t start = 0;
    while (start < length && (unsigned char)text[start] <= ' ') {
        start++;
    }
    for (size_t i = 0; i < COUNT_OF(FORMULA_STARTS); i++) {
        if (strncmp(text + start, FORMULA_STARTS[i], strlen(FORMULA_STARTS[i])) == 0) {
            return !is_signed_number(text + start, length - start);
        }
    }
    return false;
}

/* Each of these appends a cell and the delimiter. `text` is followed by a NUL. */
static void append_text(struct buffer *out, const struct csv_rows *csv, const char *text, size_t length) {
    size_t start = out->length;
    size_t guard = could_be_formula(text, length);
    size_t room = guard + 2 * length + 2;
    char *cell = buffer_extend(out, room);
    size_t size = guard + csv_write(cell + guard, room - guard, text, length);
    if (guard) { /* an apostrophe after the opening quote */
        cell[0] = '"';
        cell[1] = '\'';
    }
    buffer_truncate(out, start + size);
    buffer_append(out, &csv->delimiter, 1);
}

static void append_value(struct buffer *out, const struct csv_rows *csv, const struct json_slice *value) {
    json_type type = json_slice_type(value);
    if (type != JSON_STRING && type != JSON_OBJECT && type != JSON_ARRAY) {
        buffer_append(out, type == JSON_NULL ? "" : value->text, type == JSON_NULL ? 0 : value->length);
        buffer_append(out, &csv->delimiter, 1);
        return;
    }
    struct buffer text = {0};
    (type == JSON_STRING ? json_slice_append_text : json_slice_append_compact)(&text, value);
    append_text(out, csv, buffer_text(&text), text.length);
    buffer_free(&text);
}

/* Frees `text`. An empty one is a cell with no value. */
static void append_optional(struct buffer *out, const struct csv_rows *csv, struct buffer *text) {
    if (text->length > 0) {
        append_text(out, csv, text->data, text->length);
    } else {
        buffer_append(out, &csv->delimiter, 1);
    }
    buffer_free(text);
}

static bool is_own_column(const struct csv_rows *csv, const char *name) {
    bool is_own = strcmp(name, "line") == 0 || (csv->has_id && strcmp(name, "id") == 0);
    for (size_t i = 0; i < COUNT_OF(ANSWER_COLUMNS); i++) {
        is_own |= strcmp(name, ANSWER_COLUMNS[i]) == 0;
    }
    return is_own;
}

static void add_column(struct csv_rows *csv, const char *name) {
    append_text(&csv->header, csv, name, strlen(name));
    csv->column_count++;
}

static void add_kept_column(struct csv_rows *csv, const char *name, const json_t *kept_names) {
    char *title = memory_copy_text(name);
    for (bool is_taken = is_own_column(csv, title); is_taken; is_taken = json_object_get(kept_names, title)) {
        char *longer = memory_format("input.%s", title);
        free(title);
        title = longer;
    }
    add_column(csv, title);
    free(title);
    json_object_set_new(csv->kept_places, name, json_integer((json_int_t)json_object_size(csv->kept_places)));
}

void csv_rows_start(struct csv_rows *csv, char delimiter, bool has_id, json_t *kept_names) {
    *csv = (struct csv_rows){.delimiter = delimiter, .has_id = has_id, .kept_places = json_object()};
    add_column(csv, "line");
    if (has_id) {
        add_column(csv, "id");
    }
    const char *name;
    json_t *value;
    json_object_foreach (kept_names, name, value) {
        add_kept_column(csv, name, kept_names);
    }
    for (size_t i = 0; i < COUNT_OF(ANSWER_COLUMNS); i++) {
        add_column(csv, ANSWER_COLUMNS[i]);
    }
    csv->header.data[csv->header.length - 1] = '\n';
}

void csv_rows_free(struct csv_rows *csv) {
    json_decref(csv->kept_places);
    buffer_free(&csv->header);
}

static void add_extra(struct buffer *extra, const char *key, size_t key_length,
                      const struct json_slice *value) {
    if (json_slice_type(value) != JSON_NULL) {
        buffer_format(extra, "%s%.*s:", extra->length > 0 ? "," : "{", (int)key_length, key);
        buffer_append(extra, value->text, value->length);
    }
}

static void sort_members(struct json_slice members[MEMBER_COUNT], struct buffer *extra,
                         const struct json_slice *row) {
    for (struct json_slice_cursor cursor = {.container = row}; json_slice_next(&cursor);) {
        size_t i = 0;
        while (i < MEMBER_COUNT && strncmp(cursor.key.text, MEMBER_KEYS[i], cursor.key.length) != 0) {
            i++;
        }
        if (i < MEMBER_COUNT) {
            members[i] = cursor.value;
        } else {
            add_extra(extra, cursor.key.text, cursor.key.length, &cursor.value);
        }
    }
    struct json_slice partial = json_slice_member(&members[MEMBER_ERROR], "partial");
    add_extra(extra, "\"partial\"", strlen("\"partial\""), &partial);
    buffer_append_text(extra, extra->length > 0 ? "}" : "");
}

static void append_kept(struct buffer *out, const struct csv_rows *csv, const struct json_slice *kept) {
    size_t count = json_object_size(csv->kept_places);
    struct json_slice *values = memory_new(count + 1, sizeof *values);
    struct buffer name = {0};
    for (struct json_slice_cursor cursor = {.container = kept}; json_slice_next(&cursor);) {
        buffer_truncate(&name, 0);
        json_slice_append_text(&name, &cursor.key);
        const json_t *place = json_object_get(csv->kept_places, buffer_text(&name));
        values[place ? (size_t)json_integer_value(place) : count] = cursor.value;
    }
    for (size_t i = 0; i < count; i++) {
        append_value(out, csv, &values[i]);
    }
    buffer_free(&name);
    free(values);
}

static void append_error(struct buffer *out, const struct csv_rows *csv, const struct json_slice *error) {
    struct json_slice code = json_slice_member(error, "code");
    struct json_slice message = json_slice_member(error, "message");
    struct buffer text = {0};
    if (code.text && message.text) {
        json_slice_append_text(&text, &code);
        buffer_append_text(&text, ": ");
        json_slice_append_text(&text, &message);
    }
    append_optional(out, csv, &text);
}

void csv_rows_write(struct buffer *out, const struct csv_rows *csv, const struct buffer *json) {
    struct json_slice row;
    struct json_slice members[MEMBER_COUNT] = {0};
    struct buffer extra = {0};
    json_slice_scan_object(&row, json->data, json->length, &(struct error){0});
    sort_members(members, &extra, &row);

    append_value(out, csv, &members[MEMBER_LINE]);
    if (csv->has_id) {
        append_value(out, csv, &members[MEMBER_ID]);
    }
    append_kept(out, csv, &members[MEMBER_INPUT]);
    append_value(out, csv, &members[MEMBER_TEXT]);
    append_value(out, csv, &members[MEMBER_FINISH_REASON]);
    struct json_slice_cursor usage = {.container = &members[MEMBER_USAGE]};
    for (int i = 0; i < USAGE_COLUMNS; i++) {
        json_slice_next(&usage);
        append_value(out, csv, &usage.value);
    }
    append_optional(out, csv, &extra);
    append_error(out, csv, &members[MEMBER_ERROR]);
    out->data[out->length - 1] = '\n';
}
