#include "base/file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/wide_json.h"

enum {
    CHUNK_BYTES = 1 << 16,
    MAX_TEXT_MIB = 256
};

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

static bool begins_with(const char *bytes, size_t size, const char *start) {
    return size >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

bool file_check_downloaded(const char *bytes, size_t size, struct error *error) {
    return !begins_with(bytes, size, "version https://git-lfs") ||
           error_set(error, ERROR_SETUP, "it is a Git LFS pointer; run `git lfs pull` in its folder");
}

/* Windows PowerShell's > writes UTF-16. */
static bool check_text(const char *bytes, size_t size, struct error *error) {
    if (begins_with(bytes, size, "\xFF\xFE") || begins_with(bytes, size, "\xFE\xFF")) {
        return error_set(error, ERROR_SETUP, "it is UTF-16; save it as UTF-8");
    }
    return file_check_downloaded(bytes, size, error);
}

static bool read_to_end(struct buffer *out, FILE *file, struct error *error) {
    size_t start = out->length;
    size_t count = CHUNK_BYTES;
    while (count == CHUNK_BYTES) {
        count = fread(buffer_extend(out, CHUNK_BYTES), 1, CHUNK_BYTES, file);
        buffer_truncate(out, out->length - CHUNK_BYTES + count);
        if (out->length - start > (size_t)MAX_TEXT_MIB << 20) {
            return error_set(error, ERROR_SETUP, "it is larger than %d MiB", MAX_TEXT_MIB);
        }
    }
    return !ferror(file) || error_set(error, ERROR_SETUP, "%s", strerror(errno));
}

bool file_read_text(struct buffer *out, const char *path, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file) {
        return error_set(error, ERROR_SETUP, "cannot read %s: %s", path, strerror(errno));
    }
    size_t start = out->length;
    bool usable = read_to_end(out, file, error) && check_text(out->data + start, out->length - start, error);
    fclose(file);
    if (!usable) {
        return error_prefix(error, "cannot read %s", path);
    }
    size_t mark = text_bom_length(out->data + start, out->length - start);
    if (mark > 0) {
        memmove(out->data + start, out->data + start + mark, out->length - start - mark);
        buffer_truncate(out, out->length - mark);
    }
    return true;
}

json_t *file_read_json(const char *path, struct error *error) {
    return file_read_json_with(path, 0, error);
}

json_t *file_read_json_with(const char *path, size_t flags, struct error *error) {
    struct buffer text = {0};
    json_t *root = NULL;
    if (file_read_text(&text, path, error)) {
        root = wide_json_parse(text.data, text.length, flags | JSON_ALLOW_NUL, error);
        if (!root) {
            error_prefix(error, "%s is not valid JSON", path);
        } else if (!json_is_object(root)) {
            error_set(error, ERROR_SETUP, "%s must hold a JSON object", path);
            json_decref(root);
            root = NULL;
        }
    }
    buffer_free(&text);
    return root;
}
