#include "producer-tools/batch/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "producer-tools/batch/row_cursor.h"

static bool cannot(const char *verb, const struct output_file *output, struct error *error) {
    return error_set(error, ERROR_SETUP, "cannot %s %s: %s", verb, output->path, strerror(errno));
}

static const struct buffer *header_of(const struct output_file *output) {
    static const struct buffer none = {0};
    return output->csv ? &output->csv->header : &none;
}

static struct row_cursor first_row(const struct output_file *output) {
    return row_cursor_open(output->path, output->csv, (off_t)header_of(output)->length);
}

bool output_file_open(struct output_file *output, const char *path, int64_t line_count, struct error *error) {
    *output = (struct output_file){.path = path, .descriptor = -1, .line_count = line_count};
    output->done = memory_new((size_t)line_count / CHAR_BIT + 1, 1);
    struct stat named;
    output->is_new = stat(path, &named) != 0;
    if (!output->is_new && !S_ISREG(named.st_mode)) {
        return error_set(error, ERROR_SETUP, "%s must be a regular file, so that a run can continue", path);
    }
    output->descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (output->descriptor < 0) {
        return cannot("write", output, error);
    }
    bool locked = flock(output->descriptor, LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK) {
        return cannot("lock", output, error);
    }
    /* A run that has just replaced the file holds the new one's lock. */
    struct stat held;
    if (!locked || fstat(output->descriptor, &held) || stat(path, &named) || held.st_ino != named.st_ino) {
        return error_set(error, ERROR_SETUP, "another sluice batch is writing %s: stop that first", path);
    }
    return true;
}

void output_file_close(struct output_file *output) {
    if (output->descriptor >= 0) {
        close(output->descriptor);
    }
    free(output->done);
}

int64_t output_file_size(const struct output_file *output) {
    return lseek(output->descriptor, 0, SEEK_END);
}

bool output_file_lacks(const struct output_file *output, int64_t line) {
    return line >= 1 && line <= output->line_count &&
           !(output->done[line / CHAR_BIT] & (1U << (line % CHAR_BIT)));
}

static void count_row(struct output_file *output, int64_t line, bool failed) {
    output->done[line / CHAR_BIT] |= 1U << (line % CHAR_BIT);
    output->row_count++;
    output->failed_count += failed;
}

static bool append(struct output_file *output, const char *bytes, size_t length, struct error *error) {
    for (size_t written = 0; written < length;) {
        ssize_t count = write(output->descriptor, bytes + written, length - written);
        if (count < 0) {
            return cannot("write", output, error);
        }
        written += (size_t)count;
    }
    return true;
}

static bool complete_header(struct output_file *output, struct error *error) {
    const struct buffer *header = header_of(output);
    char *start = memory_new(header->length + 1, 1);
    ssize_t count = pread(output->descriptor, start, header->length, 0);
    bool is_ours = count >= 0 && memcmp(start, buffer_text(header), count) == 0;
    free(start);
    if (!is_ours) {
        return error_set(error, ERROR_SETUP,
                         "%s does not begin with this run's header: remove it, or choose another -o",
                         output->path);
    }
    return append(output, buffer_text(header) + count, header->length - count, error);
}

bool output_file_load(struct output_file *output, struct error *error) {
    memset(output->done, 0, (size_t)output->line_count / CHAR_BIT + 1);
    output->row_count = 0;
    output->failed_count = 0;
    if (!complete_header(output, error)) {
        return false;
    }
    struct row_cursor cursor = first_row(output);
    for (bool failed; output_file_lacks(output, cursor.line) && row_cursor_judge(&cursor, &failed);) {
        count_row(output, cursor.line, failed);
        row_cursor_step(&cursor);
    }
    bool is_torn = cursor.text.length > 0 && row_cursor_is_torn(&cursor);
    bool is_ours = cursor.text.length == 0 || is_torn;
    if (!row_cursor_close(&cursor)) {
        return cannot("read", output, error);
    }
    if (!is_ours) {
        return error_set(error, ERROR_SETUP,
                         "line %" PRId64
                         " of %s is no row of this run: remove that line, or choose another -o",
                         cursor.lines_passed + 1 + (output->csv != NULL), output->path);
    }
    return !is_torn || ftruncate(output->descriptor, cursor.offset) == 0 || cannot("write", output, error);
}

bool output_file_write(struct output_file *output, int64_t line, const struct buffer *row, bool failed,
                       struct error *error) {
    if (!append(output, row->data, row->length, error)) {
        return false;
    }
    count_row(output, line, failed);
    return true;
}

bool output_file_sync(const struct output_file *output, struct error *error) {
    return fdatasync(output->descriptor) == 0 || cannot("write", output, error);
}

static void copy_row(FILE *out, struct row_cursor *cursor) {
    fwrite(cursor->text.data, 1, cursor->text.length, out);
    row_cursor_step(cursor);
}

static bool copy_answered(FILE *out, const struct output_file *output, int64_t last_line) {
    struct row_cursor cursor = first_row(output);
    for (bool failed; cursor.text.length > 0;) {
        if (cursor.line <= last_line && row_cursor_judge(&cursor, &failed) && failed) {
            row_cursor_step(&cursor);
        } else {
            copy_row(out, &cursor);
        }
    }
    return row_cursor_close(&cursor);
}

/* The rows before `middle` are in order. Merging makes the run in order longer. */
static bool copy_merged(FILE *out, const struct output_file *output, int64_t middle) {
    struct row_cursor early = first_row(output);
    struct row_cursor late = row_cursor_open(output->path, output->csv, middle);
    while (early.text.length > 0 && early.offset < middle) {
        copy_row(out, late.text.length > 0 && late.line < early.line ? &late : &early);
    }
    while (late.text.length > 0) {
        copy_row(out, &late);
    }
    bool read = row_cursor_close(&early);
    return row_cursor_close(&late) && read;
}

static bool replace(struct output_file *output, bool (*copy)(FILE *, const struct output_file *, int64_t),
                    int64_t bound, struct error *error) {
    char *target = realpath(output->path, NULL);
    char *draft = memory_format("%s.XXXXXX", target ? target : output->path);
    int descriptor = target ? mkostemp(draft, O_APPEND | O_CLOEXEC) : -1;
    FILE *out = descriptor >= 0 ? fopen(draft, "we") : NULL;
    struct stat old;
    const struct buffer *header = header_of(output);
    bool replaced = out && fstat(output->descriptor, &old) == 0 && fchmod(descriptor, old.st_mode) == 0 &&
                    flock(descriptor, LOCK_EX) == 0 &&
                    fwrite(buffer_text(header), 1, header->length, out) == header->length &&
                    copy(out, output, bound) && fflush(out) == 0 && !ferror(out) &&
                    fdatasync(descriptor) == 0 && rename(draft, target) == 0;
    if (replaced) {
        close(output->descriptor);
        output->descriptor = descriptor;
    } else {
        cannot("rewrite", output, error);
    }
    if (!replaced && descriptor >= 0) {
        unlink(draft);
        close(descriptor);
    }
    if (out) {
        fclose(out);
    }
    free(draft);
    free(target);
    return replaced;
}

bool output_file_drop_failed(struct output_file *output, int64_t last_line, struct error *error) {
    return replace(output, copy_answered, last_line, error) && output_file_load(output, error);
}

/* Each retry adds one run of rows that are in order among themselves, so few merges are needed. */
bool output_file_sort(struct output_file *output, struct error *error) {
    for (;;) {
        struct row_cursor cursor = first_row(output);
        for (int64_t previous = 0; cursor.line > previous; row_cursor_step(&cursor)) {
            previous = cursor.line;
        }
        bool sorted = cursor.line == 0;
        if (!row_cursor_close(&cursor)) {
            return cannot("read", output, error);
        }
        if (sorted || !replace(output, copy_merged, cursor.offset, error)) {
            return sorted;
        }
    }
}
