#include "grammar/token_index.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* A token is in the first slice that has all its characters. The last has those of all the others, and
 * beyond ASCII all but whitespace, which \S and the dot refuse. */
static const struct charset ALPHABETS[PLAIN_SLICES] = {
    CHARSET({'0', '9'}),
    CHARSET({'a', 'z'}),
    CHARSET({'A', 'Z'}, {'a', 'z'}),
    CHARSET({' ', ' '}, {'a', 'z'}),
    CHARSET({' ', ' '}, {'A', 'Z'}, {'a', 'z'}),
    CHARSET({'!', '!'}, {'#', '['}, {']', '~'}),
    CHARSET({' ', '!'}, {'#', '['}, {']', '~'}),
    CHARSET({' ', '!'}, {'#', '['}, {']', '~'}, {0xA1, 0x167F}, {0x1681, 0x1FFF}, {0x200B, 0x2027},
            {0x2030, 0x205E}, {0x2060, 0x2FFF}, {0x3001, 0xD7FF}, {0xE000, 0xFEFE},
            {0xFF00, LAST_CODE_POINT}),
};

struct entry {
    const char *bytes;
    int32_t token;
    int16_t size;
    int16_t slice;
};

static int compare_entries(const void *left_entry, const void *right_entry) {
    const struct entry *left = left_entry;
    const struct entry *right = right_entry;
    if (left->slice != right->slice) {
        return left->slice - right->slice;
    }
    int order = memcmp(left->bytes, right->bytes, MIN(left->size, right->size));
    return order ? order : left->size - right->size;
}

/* Returns the slice, or PLAIN_SLICES for none. */
static int classify(const struct entry *entry, int *length) {
    if (!text_is_valid(entry->bytes, entry->size)) {
        return PLAIN_SLICES;
    }
    for (int slice = 0; slice < PLAIN_SLICES; slice++) {
        const char *at = entry->bytes;
        *length = 0;
        while (*length < MAX_PLAIN_LENGTH && charset_has(ALPHABETS[slice], charset_read(&at))) {
            ++*length;
            if (at == entry->bytes + entry->size) {
                return slice;
            }
        }
    }
    return PLAIN_SLICES;
}

static struct slice new_slice(const struct token_index *index, struct charset alphabet) {
    return (struct slice){alphabet, MAX_PLAIN_LENGTH, 0,
                          memory_new(MAX_PLAIN_LENGTH * index->word_count, sizeof(uint32_t))};
}

static void add_to_slice(const struct token_index *index, struct slice *slice, int32_t token, int length) {
    token_mask_set(slice->masks + (length - 1) * index->word_count, token);
    slice->shortest = MIN(slice->shortest, length);
    slice->longest = MAX(slice->longest, length);
}

static void accumulate(const struct token_index *index, uint32_t *masks, int count) {
    for (size_t i = index->word_count; i < count * index->word_count; i++) {
        masks[i] |= masks[i - index->word_count];
    }
}

/* The characters that the token begins before a closing quote, if a string can have it at all. */
static int length_in_string(const struct token_index *index, int32_t token) {
    const char *bytes = index->bytes.data + index->starts[token];
    int size = index->starts[token + 1] - index->starts[token];
    int length = 0;
    for (int at = 0; at < size && bytes[at] != '"'; at++) {
        length += (bytes[at] & 0xC0) != 0x80;
        if (bytes[at] == '\\' && ++at < size && bytes[at] == 'u') {
            bool is_pair = at + 2 < size && tolower((uint8_t)bytes[at + 1]) == 'd' && bytes[at + 2] >= '8';
            at += strlen(is_pair ? "d83d\\udea4" : "00e9");
        }
    }
    return length;
}

static void tabulate_fitting(struct token_index *index) {
    for (int32_t token = 0; token < index->token_count; token++) {
        int length = length_in_string(index, token);
        index->longest_in_string = MAX(index->longest_in_string, length);
    }
    index->fitting = memory_new((index->longest_in_string + 1) * index->word_count, sizeof *index->fitting);
    for (int32_t token = 0; token < index->token_count; token++) {
        token_mask_set(index->fitting + length_in_string(index, token) * index->word_count, token);
    }
    accumulate(index, index->fitting, index->longest_in_string + 1);
}

/* `entries` are sorted. */
static void build_trie(struct trie *trie, const struct entry *entries, size_t count) {
    uint32_t path[MAX_TOKEN_BYTES];
    int depth = 0;
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        int shared = 0;
        while (shared < MIN(depth, entry->size - 1) && entry->bytes[shared] == entry[-1].bytes[shared]) {
            shared++;
        }
        while (depth > shared) {
            trie->nodes[path[--depth]].end = trie->count;
        }
        trie->nodes =
            memory_grow(trie->nodes, &trie->capacity, trie->count + entry->size, sizeof *trie->nodes);
        for (; depth < entry->size; depth++) {
            path[depth] = trie->count;
            trie->nodes[trie->count++] =
                (struct trie_node){entry->bytes[depth], depth, depth + 1 == entry->size ? entry->token : -1};
        }
    }
    while (depth > 0) {
        trie->nodes[path[--depth]].end = trie->count;
    }
}

static void read_tokens(struct token_index *index, const struct tokenizer *tokenizer) {
    index->starts = memory_new(index->token_count + 1, sizeof *index->starts);
    buffer_extend(&index->bytes, 0);
    for (int32_t token = 0; token < index->token_count; token++) {
        if (!tokenizer_is_special(tokenizer, token)) {
            tokenizer_token_bytes(tokenizer, &index->bytes, token);
        }
        if (index->bytes.length - index->starts[token] > MAX_TOKEN_BYTES) {
            buffer_truncate(&index->bytes, index->starts[token]);
        }
        index->starts[token + 1] = index->bytes.length;
        index->longest_token = MAX(index->longest_token, (int)(index->bytes.length - index->starts[token]));
    }
}

/* Returns how many entries there are. */
static size_t classify_tokens(struct token_index *index, struct entry *entries) {
    size_t count = 0;
    for (int32_t token = 0; token < index->token_count; token++) {
        struct entry entry = {index->bytes.data + index->starts[token], token,
                              index->starts[token + 1] - index->starts[token]};
        if (entry.size == 0) {
            continue;
        }
        if (memchr(entry.bytes, '"', entry.size) || memchr(entry.bytes, ',', entry.size)) {
            token_mask_set(index->punctuated, token);
        }
        int length = 0;
        entry.slice = classify(&entry, &length);
        if (entry.slice < PLAIN_SLICES) {
            add_to_slice(index, &index->slices[entry.slice], token, length);
            add_to_slice(index, &index->all_plain, token, length);
        }
        entries[count++] = entry;
    }
    return count;
}

struct token_index *token_index_new(const struct tokenizer *tokenizer, int token_count) {
    struct token_index *index = memory_new(1, sizeof *index);
    index->token_count = token_count;
    index->word_count = (token_count + 31) / 32;
    index->punctuated = memory_new(index->word_count, sizeof *index->punctuated);
    read_tokens(index, tokenizer);
    for (int slice = 0; slice < PLAIN_SLICES; slice++) {
        index->slices[slice] = new_slice(index, ALPHABETS[slice]);
    }
    index->all_plain = new_slice(index, ALPHABETS[PLAIN_SLICES - 1]);
    struct entry *entries = memory_new(token_count, sizeof *entries);
    size_t count = classify_tokens(index, entries);
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t slice = 0, first = 0, end = 0; slice <= PLAIN_SLICES; slice++, first = end) {
        while (end < count && (size_t)entries[end].slice == slice) {
            end++;
        }
        build_trie(&index->tries[slice], entries + first, end - first);
        struct slice *plain = slice < PLAIN_SLICES ? &index->slices[slice] : &index->all_plain;
        accumulate(index, plain->masks, plain->longest);
    }
    tabulate_fitting(index);
    free(entries);
    return index;
}

void token_index_free(struct token_index *index) {
    if (!index) {
        return;
    }
    for (int slice = 0; slice <= PLAIN_SLICES; slice++) {
        free(index->tries[slice].nodes);
        free(slice < PLAIN_SLICES ? index->slices[slice].masks : index->all_plain.masks);
    }
    buffer_free(&index->bytes);
    free(index->starts);
    free(index->fitting);
    free(index->punctuated);
    free(index);
}
