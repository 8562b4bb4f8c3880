#include "producer-tools/shared/lines.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "producer-tools/shared/file_format.h"
#include "protocol/envelope.h"

void lines_rewind(struct lines *lines) {
    char start[sizeof BYTE_ORDER_MARK - 1];
    lines->number = 0;
    fseek(lines->file, 0, SEEK_SET);
    if (text_bom_length(start, fread(start, 1, sizeof start, lines->file)) == 0) {
        fseek(lines->file, 0, SEEK_SET);
    }
}

bool lines_open(struct lines *lines, const char *path, struct error *error) {
    *lines = (struct lines){0};
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        return error_set(error, ERROR_SETUP, "%s must be a regular file, not a folder or a pipe", path);
    }
    lines->file = fopen(path, "re");
    if (!lines->file) {
        return error_set(error, ERROR_SETUP, "cannot read %s: %s", path, strerror(errno));
    }
    if (!file_format_check_text(lines->file, error)) {
        return error_prefix(error, "%s", path);
    }
    lines_rewind(lines);
    return true;
}

bool lines_next(struct lines *lines) {
    buffer_truncate(&lines->text, 0);
    lines->too_long = false;
    int byte = getc_unlocked(lines->file);
    if (byte == EOF) {
        return false;
    }
    for (; byte != EOF && byte != '\n' && byte != '\r'; byte = getc_unlocked(lines->file)) {
        lines->too_long = lines->text.length == MAX_JOB_BYTES;
        if (!lines->too_long) {
            *buffer_extend(&lines->text, 1) = (char)byte;
        }
    }
    lines->end = byte == '\r' ? "\r\n" : "\n";
    if (byte == '\r' && (byte = getc_unlocked(lines->file)) != '\n') {
        ungetc(byte, lines->file);
        lines->end = "\r";
    }
    lines->number++;
    return !ferror(lines->file);
}

bool lines_next_filled(struct lines *lines) {
    while (lines_next(lines)) {
        if (strspn(buffer_text(&lines->text), " \t") < lines->text.length) {
            return true;
        }
    }
    return false;
}

void lines_close(struct lines *lines) {
    if (lines->file) {
        fclose(lines->file);
    }
    buffer_free(&lines->text);
}
