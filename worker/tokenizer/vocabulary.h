/* Every token's id and spelling: its text as tokenizer.json writes it, such as "Ġthe" or "<0x0A>". A zeroed
 * vocabulary is empty. */
#pragma once

#include "base/buffer.h"
#include "tokenizer/piece.h"

enum {
    NO_TOKEN = -1,
    MAX_TOKEN_ID = (1 << 22) - 1
};

struct vocabulary_entry {
    uint32_t offset; /* in `spellings` */
    uint32_t length; /* 0 for an id that no token has */
    bool is_special;
    bool is_control;    /* special, or a template's marker: a user's text never becomes it */
    bool outside_model; /* only "added_tokens" lists it */
};

struct vocabulary {
    struct vocabulary_entry *entries; /* [size] by id */
    size_t size;
    size_t capacity;
    struct buffer spellings;
    size_t longest; /* spelling, in bytes */
    /* Loading looks up three spellings for each merge, and struct map's chains would miss the cache. */
    struct vocabulary_slot *slots; /* open addressing, at most two thirds full */
    size_t slot_count;             /* a power of two */
    size_t spelling_count;         /* of distinct ones */
};

/* `id` is from 0 to MAX_TOKEN_ID. */
void vocabulary_add(struct vocabulary *vocabulary, int32_t id, struct piece spelling);

/* Changes how a token is decoded. It is still found by the spelling that it was added with. */
void vocabulary_respell(struct vocabulary *vocabulary, int32_t id, struct piece spelling);

/* NO_TOKEN when there is none. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t length);

/* Hints that this spelling will soon be looked for. The vocabulary is not empty. */
void vocabulary_prefetch(const struct vocabulary *vocabulary, const char *spelling, size_t length);

/* Whether a token has this id, which may be any number. */
bool vocabulary_has(const struct vocabulary *vocabulary, int64_t id);

static inline struct piece vocabulary_spelling(const struct vocabulary *vocabulary, int32_t id) {
    const struct vocabulary_entry *entry = &vocabulary->entries[id];
    return (struct piece){.text = vocabulary->spellings.data + entry->offset, .length = entry->length};
}

void vocabulary_free(struct vocabulary *vocabulary);
