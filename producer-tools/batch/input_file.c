#include "producer-tools/batch/input_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "producer-tools/batch/decompressor.h"
#include "producer-tools/batch/unchanged_file.h"
#include "producer-tools/shared/file_format.h"

enum {
    PIECE_BYTES = 64 << 10
};

static bool cannot_read(const struct input_file *file, struct error *error) {
    return error_set(error, ERROR_SETUP, "cannot read %s: %s", file->name, strerror(errno));
}

/* Not in the temporary folder, which may be held in memory. */
static FILE *open_spool(const char *output) {
    char *path = memory_format("%s.XXXXXX", output);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0) {
        unlink(path);
    }
    free(path);
    return descriptor >= 0 ? fdopen(descriptor, "w+") : NULL;
}

static bool spool(struct input_file *file, const char *output, struct error *error) {
    FILE *pipe = file->text;
    FILE *copy = open_spool(output);
    char piece[PIECE_BYTES];
    while (copy && !feof(pipe) && !ferror(pipe) && !ferror(copy)) {
        fwrite(piece, 1, fread(piece, 1, sizeof piece, pipe), copy);
    }
    bool copied = (!ferror(pipe) || cannot_read(file, error)) &&
                  ((copy && !ferror(copy) && fflush(copy) == 0) ||
                   error_set(error, ERROR_SETUP, "cannot keep a copy of %s beside %s: %s", file->name, output,
                             strerror(errno)));
    fclose(pipe);
    file->text = copy;
    return copied;
}

static bool open_seekable(struct input_file *file, const struct batch_settings *settings,
                          struct error *error) {
    file->text = settings->input ? fopen(settings->input, "re") : fdopen(dup(STDIN_FILENO), "r");
    struct stat status;
    if (!file->text || fstat(fileno(file->text), &status) != 0) {
        return cannot_read(file, error);
    }
    if (S_ISCHR(status.st_mode) || S_ISDIR(status.st_mode)) {
        return error_set(error, ERROR_SETUP, "%s must be a file or a pipe: sluice batch INPUT -o OUTPUT",
                         file->name);
    }
    return (S_ISREG(status.st_mode) && ftello(file->text) == 0) || spool(file, settings->output, error);
}

bool input_file_open(struct input_file *file, const struct batch_settings *settings, struct error *error) {
    *file = (struct input_file){.name = settings->input_name};
    if (!open_seekable(file, settings, error)) {
        return false;
    }
    file->unchanged = unchanged_file_wrap(&file->text);
    file->decompressor = decompressor_wrap(&file->text);
    return file_format_check_text(file->text, error) ||
           error_prefix(error, "%s%s", file->name, file->decompressor ? ", once decompressed" : "");
}

struct digest input_file_digest(struct input_file *file) {
    struct digester *digester = digester_new();
    char piece[PIECE_BYTES];
    fseek(file->text, 0, SEEK_SET);
    while (!feof(file->text) && !ferror(file->text)) {
        digester_add(digester, piece, fread(piece, 1, sizeof piece, file->text));
    }
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    return digest;
}

static bool explain_failure(const struct input_file *file, struct error *error) {
    if (unchanged_file_has_failed(file->unchanged)) {
        return error_set(error, ERROR_SETUP,
                         "%s has changed during the run: put it back, and the same command goes on",
                         file->name);
    }
    if (file->decompressor && !decompressor_check(file->decompressor, error)) {
        return error_prefix(error, "%s", file->name);
    }
    return error_set(error, ERROR_SETUP, "cannot read %s", file->name);
}

bool input_file_check_reads(const struct input_file *file, struct error *error) {
    return !ferror(file->text) || explain_failure(file, error);
}

bool input_file_check(struct input_file *file, struct error *error) {
    return (!ferror(file->text) && unchanged_file_verify(file->unchanged)) || explain_failure(file, error);
}
