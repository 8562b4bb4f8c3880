#include "producer-tools/batch/output.h"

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
#include "service/job_json.h"

static const char ROW_START[] = "{\"line\":";

/* A place in the file. */
struct row_cursor {
    FILE *file;
    char *text;
    size_t capacity;
    ssize_t length; /* of the present row; not above 0 after the last */
    off_t offset;   /* where it begins */
    int64_t line;   /* that it is for; 0 if it does not say */
};

static bool cannot(const char *verb, const struct output_file *output, struct error *error) {
    return error_set(error, ERROR_SETUP, "cannot %s %s: %s", verb, output->path, strerror(errno));
}

static void cursor_step(struct row_cursor *cursor) {
    cursor->offset += cursor->length;
    cursor->length = getline(&cursor->text, &cursor->capacity, cursor->file);
    bool says = cursor->length > 0 && strncmp(cursor->text, ROW_START, strlen(ROW_START)) == 0;
    cursor->line = says ? strtoll(cursor->text + strlen(ROW_START), NULL, 10) : 0;
}

static struct row_cursor cursor_open(const struct output_file *output, off_t offset) {
    struct row_cursor cursor = {.file = fopen(output->path, "re"), .offset = offset};
    if (cursor.file && fseeko(cursor.file, offset, SEEK_SET) == 0) {
        cursor_step(&cursor);
    }
    return cursor;
}

/* Whether all could be read. */
static bool cursor_close(struct row_cursor *cursor) {
    bool read = cursor->file && !ferror(cursor->file);
    if (cursor->file) {
        fclose(cursor->file);
    }
    free(cursor->text);
    return read;
}

/* False when it is no row. */
static bool judge_row(bool *failed, const struct row_cursor *cursor) {
    struct excerpt row;
    if (!excerpt_scan_object(&row, cursor->text, (size_t)cursor->length, &(struct error){0})) {
        return false;
    }
    *failed = job_json_member(&row, "error").text;
    return true;
}

bool output_open(struct output_file *output, const char *path, int64_t line_count, struct error *error) {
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

void output_close(struct output_file *output) {
    if (output->descriptor >= 0) {
        close(output->descriptor);
    }
    free(output->done);
}

int64_t output_size(const struct output_file *output) {
    return lseek(output->descriptor, 0, SEEK_END);
}

bool output_lacks(const struct output_file *output, int64_t line) {
    return line >= 1 && line <= output->line_count &&
           !(output->done[line / CHAR_BIT] & (1U << (line % CHAR_BIT)));
}

static void count_row(struct output_file *output, int64_t line, bool failed) {
    output->done[line / CHAR_BIT] |= 1U << (line % CHAR_BIT);
    output->row_count++;
    output->failed_count += failed;
}

bool output_load(struct output_file *output, struct error *error) {
    memset(output->done, 0, (size_t)output->line_count / CHAR_BIT + 1);
    output->row_count = 0;
    output->failed_count = 0;
    struct row_cursor cursor = cursor_open(output, 0);
    bool failed;
    while (output_lacks(output, cursor.line) && cursor.text[cursor.length - 1] == '\n' &&
           judge_row(&failed, &cursor)) {
        count_row(output, cursor.line, failed);
        cursor_step(&cursor);
    }
    /* A loss of power can leave zeros where the last row was to be. */
    bool ours = cursor.length <= 0 ||
                (cursor.text[cursor.length - 1] != '\n' &&
                 strncmp(cursor.text, ROW_START, MIN(strlen(cursor.text), strlen(ROW_START))) == 0);
    bool torn = cursor.length > 0;
    if (!cursor_close(&cursor)) {
        return cannot("read", output, error);
    }
    if (!ours) {
        return error_set(error, ERROR_SETUP,
                         "line %" PRId64
                         " of %s is no row of this run: remove that line, or choose another -o",
                         output->row_count + 1, output->path);
    }
    return !torn || ftruncate(output->descriptor, cursor.offset) == 0 || cannot("write", output, error);
}

bool output_write(struct output_file *output, int64_t line, const struct buffer *row, bool failed,
                  struct error *error) {
    for (size_t written = 0; written < row->length;) {
        ssize_t count = write(output->descriptor, row->data + written, row->length - written);
        if (count < 0) {
            return cannot("write", output, error);
        }
        written += (size_t)count;
    }
    count_row(output, line, failed);
    return true;
}

bool output_sync(const struct output_file *output, struct error *error) {
    return fdatasync(output->descriptor) == 0 || cannot("write", output, error);
}

static void copy_row(FILE *out, struct row_cursor *cursor) {
    fwrite(cursor->text, 1, (size_t)cursor->length, out);
    cursor_step(cursor);
}

static bool copy_answered(FILE *out, const struct output_file *output, int64_t last_line) {
    struct row_cursor cursor = cursor_open(output, 0);
    for (bool failed; cursor.length > 0;) {
        if (cursor.line <= last_line && judge_row(&failed, &cursor) && failed) {
            cursor_step(&cursor);
        } else {
            copy_row(out, &cursor);
        }
    }
    return cursor_close(&cursor);
}

/* The rows before `middle` are in order. Merging makes the run in order longer. */
static bool copy_merged(FILE *out, const struct output_file *output, int64_t middle) {
    struct row_cursor early = cursor_open(output, 0);
    struct row_cursor late = cursor_open(output, middle);
    while (early.length > 0 && early.offset < middle) {
        copy_row(out, late.length > 0 && late.line < early.line ? &late : &early);
    }
    while (late.length > 0) {
        copy_row(out, &late);
    }
    bool read = cursor_close(&early);
    return cursor_close(&late) && read;
}

static bool replace(struct output_file *output, bool (*copy)(FILE *, const struct output_file *, int64_t),
                    int64_t bound, struct error *error) {
    char *target = realpath(output->path, NULL);
    char *draft = memory_format("%s.XXXXXX", target ? target : output->path);
    int descriptor = target ? mkostemp(draft, O_APPEND | O_CLOEXEC) : -1;
    FILE *out = descriptor >= 0 ? fopen(draft, "we") : NULL;
    struct stat old;
    bool replaced = out && fstat(output->descriptor, &old) == 0 && fchmod(descriptor, old.st_mode) == 0 &&
                    flock(descriptor, LOCK_EX) == 0 && copy(out, output, bound) && fflush(out) == 0 &&
                    !ferror(out) && fdatasync(descriptor) == 0 && rename(draft, target) == 0;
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

bool output_drop_failed(struct output_file *output, int64_t last_line, struct error *error) {
    return replace(output, copy_answered, last_line, error) && output_load(output, error);
}

/* Each retry adds one run of rows that are in order among themselves, so few merges are needed. */
bool output_sort(struct output_file *output, struct error *error) {
    for (;;) {
        struct row_cursor cursor = cursor_open(output, 0);
        for (int64_t previous = 0; cursor.line > previous; cursor_step(&cursor)) {
            previous = cursor.line;
        }
        bool sorted = cursor.line == 0;
        if (!cursor_close(&cursor)) {
            return cannot("read", output, error);
        }
        if (sorted || !replace(output, copy_merged, cursor.offset, error)) {
            return sorted;
        }
    }
}
