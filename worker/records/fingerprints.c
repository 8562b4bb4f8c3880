#include "records/fingerprints.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "protocol/json_text.h"

static const struct {
    const char *name;
    size_t offset;
} PARTS[] = {
    {"weights", offsetof(struct fingerprints, weights)},
    {"tokenizer", offsetof(struct fingerprints, tokenizer)},
    {"adapter", offsetof(struct fingerprints, adapter)},
    {"checkpoint", offsetof(struct fingerprints, checkpoint)},
    {"arithmetic", offsetof(struct fingerprints, arithmetic)},
    {"profile", offsetof(struct fingerprints, profile)},
    {"prompt", offsetof(struct fingerprints, prompt)},
};

void fingerprints_write(struct buffer *out, const struct fingerprints *fingerprints) {
    buffer_format(out, "{\"%s\":", PARTS[0].name);
    json_text_append_string(out, fingerprints->weights, strlen(fingerprints->weights));
    for (size_t i = 1; i < COUNT_OF(PARTS); i++) {
        const char *part = (const char *)fingerprints + PARTS[i].offset;
        if (*part) {
            json_text_append_member(out, PARTS[i].name, part);
        }
    }
    buffer_append_text(out, "}");
}

struct fingerprints fingerprints_read(const json_t *object) {
    struct fingerprints fingerprints = {0};
    for (size_t i = 0; i < COUNT_OF(PARTS); i++) {
        const char *part = json_string_value(json_object_get(object, PARTS[i].name));
        if (part) {
            snprintf((char *)&fingerprints + PARTS[i].offset, DIGEST_TEXT_SIZE, "%.*s",
                     (int)strspn(part, "0123456789abcdef"), part);
        }
    }
    return fingerprints;
}

const char *fingerprints_other_model(const struct fingerprints *one, const struct fingerprints *other) {
    if (strcmp(one->tokenizer, other->tokenizer) != 0) {
        return "tokenizer";
    }
    if (strcmp(one->adapter, other->adapter) != 0) {
        return "adapter";
    }
    bool has_checkpoints = *one->checkpoint && *other->checkpoint;
    bool is_same = has_checkpoints ? strcmp(one->checkpoint, other->checkpoint) == 0
                                   : strcmp(one->weights, other->weights) == 0;
    return is_same ? NULL : "checkpoint";
}

bool fingerprints_have_same_arithmetic(const struct fingerprints *one, const struct fingerprints *other) {
    return *one->arithmetic && *other->arithmetic ? strcmp(one->arithmetic, other->arithmetic) == 0
                                                  : strcmp(one->weights, other->weights) == 0;
}
