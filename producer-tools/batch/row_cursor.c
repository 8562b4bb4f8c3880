#include "producer-tools/batch/row_cursor.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "producer-tools/batch/csv_reader.h"
#include "protocol/json_slice.h"

static const char JSON_START[] = "{\"line\":";

static void count_cell(void *text, size_t length, void *context) {
    (void)text;
    struct row_cursor *cursor = context;
    cursor->cell_count++;
    cursor->last_cell_length = length;
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    ((struct row_cursor *)context)->is_whole = true;
}

/* A row of CSV has more lines than one if a cell has. Returns whether there was one. */
static bool read_piece(struct row_cursor *cursor) {
    ssize_t length = getline(&cursor->piece, &cursor->capacity, cursor->file);
    if (length <= 0) {
        return false;
    }
    buffer_append(&cursor->text, cursor->piece, length);
    cursor->piece_count++;
    if (cursor->piece[length - 1] == '\n') {
        cursor->is_whole = !cursor->csv;
        cursor->is_malformed = cursor->csv && csv_parse(&cursor->parser, cursor->piece, length, count_cell,
                                                        end_row, cursor) != (size_t)length;
    }
    return true;
}

void row_cursor_step(struct row_cursor *cursor) {
    cursor->offset += (off_t)cursor->text.length;
    cursor->lines_passed += cursor->piece_count;
    buffer_truncate(&cursor->text, 0);
    cursor->piece_count = 0;
    cursor->cell_count = 0;
    cursor->is_whole = false;
    while (!cursor->is_whole && !cursor->is_malformed && read_piece(cursor)) {
    }
    const char *start = cursor->csv ? "" : JSON_START;
    const char *text = buffer_text(&cursor->text);
    cursor->line = strncmp(text, start, strlen(start)) == 0 ? strtoll(text + strlen(start), NULL, 10) : 0;
}

struct row_cursor row_cursor_open(const char *path, const struct csv_rows *csv, off_t offset) {
    struct row_cursor cursor = {.offset = offset, .file = fopen(path, "re"), .csv = csv};
    csv_init(&cursor.parser, CSV_STRICT | CSV_REPALL_NL);
    csv_set_blk_size(&cursor.parser, CELL_GROWTH_BYTES);
    csv_set_delim(&cursor.parser, csv ? csv->delimiter : ',');
    if (cursor.file && fseeko(cursor.file, offset, SEEK_SET) == 0) {
        row_cursor_step(&cursor);
    }
    return cursor;
}

bool row_cursor_judge(const struct row_cursor *cursor, bool *failed) {
    if (cursor->csv) {
        *failed = cursor->last_cell_length > 0;
        return cursor->is_whole && cursor->cell_count == cursor->csv->column_count;
    }
    struct json_slice row;
    if (!cursor->is_whole ||
        !json_slice_scan_object(&row, cursor->text.data, cursor->text.length, &(struct error){0})) {
        return false;
    }
    *failed = json_slice_member(&row, "error").text;
    return true;
}

/* A loss of power can leave zeros where the last row was to be. */
bool row_cursor_is_torn(const struct row_cursor *cursor) {
    const char *text = buffer_text(&cursor->text);
    bool begins_row = cursor->csv ? !*text || isdigit((unsigned char)*text)
                                  : strncmp(text, JSON_START, MIN(strlen(text), strlen(JSON_START))) == 0;
    return begins_row && !cursor->is_whole && !cursor->is_malformed;
}

bool row_cursor_close(struct row_cursor *cursor) {
    bool read = cursor->file && !ferror(cursor->file);
    if (cursor->file) {
        fclose(cursor->file);
    }
    csv_free(&cursor->parser);
    buffer_free(&cursor->text);
    free(cursor->piece);
    return read;
}
