#include "tests/fuzz/harness.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "hub/directory_source.h"

int harness_split(struct part *parts, int max_count, const uint8_t *data, size_t size) {
    const char *at = (const char *)data;
    const char *end = at + size;
    int count = 1;
    for (int i = 0; i < max_count; i++) {
        const char *cut =
            i + 1 < max_count ? memmem(at, end - at, PART_SEPARATOR, strlen(PART_SEPARATOR)) : NULL;
        parts[i] = (struct part){at, (cut ? cut : end) - at};
        at = cut ? cut + strlen(PART_SEPARATOR) : end;
        count += cut != NULL;
    }
    return count;
}

const char *harness_folder(void) {
    const char *folder = getenv("FUZZ_FOLDER");
    assert(folder && "tests/fuzz/run.py sets FUZZ_FOLDER");
    return folder;
}

void harness_put_file(const char *name, struct part content) {
    char *path = memory_format("%s/%s", harness_folder(), name);
    unlink(path);
    if (content.length > 0) {
        FILE *file = fopen(path, "we");
        assert(file);
        fwrite(content.data, 1, content.length, file);
        fclose(file);
    }
    free(path);
}

const struct tokenizer *harness_tokenizer(void) {
    static struct tokenizer *tokenizer;
    if (!tokenizer) {
        struct error error;
        tokenizer = tokenizer_load(DIRECTORY_SOURCE(harness_folder()), &error);
        assert(tokenizer);
    }
    return tokenizer;
}

void harness_check_text(const char *text, size_t length) {
    assert(length == 0 || text_is_valid(text, length));
}

void harness_check_error(const struct error *error, enum error_code code) {
    assert(error->code == code && error->message[0]);
    harness_check_text(error->message, strlen(error->message));
}

void harness_check_same(const struct buffer *left, const struct buffer *right) {
    assert(left->length == right->length && memcmp(buffer_text(left), buffer_text(right), left->length) == 0);
}
