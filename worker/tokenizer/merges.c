#include "tokenizer/merges.h"

#include <string.h>

#include "base/memory.h"

enum {
    NO_SYMBOL = -1,
    NO_RANK = INT32_MAX,
    PREFETCH_AHEAD = 8, /* merges */
};

/* A token in a linked list. A merge leaves its result in the left symbol, and unlinks the right one. */
struct symbol {
    int32_t previous;
    int32_t next;
    uint32_t rank; /* of its merge with the next symbol */
    int32_t result;
};

static int32_t left_of(const struct merge *merge) {
    return merge->left;
}

static int32_t right_of(const struct merge *merge) {
    return merge->right;
}

/* A stable counting sort, which leaves in `starts` where each key begins. */
static void sort_by(struct merges *merges, int32_t (*key_of)(const struct merge *), size_t key_count) {
    struct merge *sorted = memory_new(merges->count, sizeof *sorted);
    memset(merges->starts, 0, (key_count + 1) * sizeof *merges->starts);
    for (size_t i = 0; i < merges->count; i++) {
        merges->starts[key_of(&merges->sorted[i])]++;
    }
    for (size_t key = 1; key <= key_count; key++) {
        merges->starts[key] += merges->starts[key - 1];
    }
    for (size_t i = merges->count; i-- > 0;) {
        sorted[--merges->starts[key_of(&merges->sorted[i])]] = merges->sorted[i];
    }
    free(merges->sorted);
    merges->sorted = sorted;
}

static bool find_token(int32_t *id, const struct vocabulary *vocabulary, const char *text, size_t start,
                       size_t end, struct error *error) {
    *id = vocabulary_find(vocabulary, text + start, end - start);
    return (*id != NO_TOKEN && end > start) ||
           error_set(error, ERROR_SETUP, "\"%.*s\" is not in the vocabulary", (int)(end - start),
                     text + start);
}

static void prefetch_tokens(const struct vocabulary *vocabulary, const char *text, struct spelt_merge spelt) {
    vocabulary_prefetch(vocabulary, text + spelt.start, spelt.middle - spelt.start);
    vocabulary_prefetch(vocabulary, text + spelt.middle, spelt.end - spelt.middle);
    vocabulary_prefetch(vocabulary, text + spelt.start, spelt.end - spelt.start);
}

bool merges_read(struct merges *merges, const struct vocabulary *vocabulary,
                 const struct tokenizer_json *tokenizer_json, struct error *error) {
    const char *text = tokenizer_json->merge_text.data;
    merges->sorted = memory_new(tokenizer_json->merge_count, sizeof *merges->sorted);
    merges->starts = memory_new(vocabulary->size + 1, sizeof *merges->starts);
    for (size_t rank = 0; rank < tokenizer_json->merge_count; rank++) {
        prefetch_tokens(vocabulary, text,
                        tokenizer_json->merges[MIN(rank + PREFETCH_AHEAD, tokenizer_json->merge_count - 1)]);
        struct spelt_merge spelt = tokenizer_json->merges[rank];
        struct merge merge = {.rank = rank};
        if (!find_token(&merge.left, vocabulary, text, spelt.start, spelt.middle, error) ||
            !find_token(&merge.right, vocabulary, text, spelt.middle, spelt.end, error) ||
            !find_token(&merge.result, vocabulary, text, spelt.start, spelt.end, error)) {
            return error_prefix(error, "merges[%zu]", rank);
        }
        if (!vocabulary->entries[merge.result].is_control) {
            merges->sorted[merges->count++] = merge;
            merges->may_join[(uint8_t)text[spelt.middle - 1]][(uint8_t)text[spelt.middle]] = true;
        }
    }
    sort_by(merges, right_of, vocabulary->size);
    sort_by(merges, left_of, vocabulary->size);
    return true;
}

void merges_free(struct merges *merges) {
    free(merges->sorted);
    free(merges->starts);
}

/* Of a pair that is listed twice, the later entry counts. */
static const struct merge *find_merge(const struct merges *merges, int32_t left, int32_t right) {
    const struct merge *merge = merges->sorted + merges->starts[left];
    size_t count = merges->starts[left + 1] - merges->starts[left];
    while (count > 1) {
        size_t half = count / 2;
        merge += merge[half].right <= right ? half : 0;
        count -= half;
    }
    return count > 0 && merge->right == right ? merge : NULL;
}

static void heap_push(struct merge_scratch *scratch, uint64_t key) {
    if (scratch->heap_count == scratch->heap_capacity) {
        scratch->heap =
            memory_grow(scratch->heap, &scratch->heap_capacity, scratch->heap_count + 1, sizeof key);
    }
    size_t at = scratch->heap_count++;
    while (at > 0 && scratch->heap[(at - 1) / 2] > key) {
        scratch->heap[at] = scratch->heap[(at - 1) / 2];
        at = (at - 1) / 2;
    }
    scratch->heap[at] = key;
}

static uint64_t heap_pop(struct merge_scratch *scratch) {
    uint64_t *heap = scratch->heap;
    uint64_t least = heap[0];
    size_t count = --scratch->heap_count;
    uint64_t key = heap[count];
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= key) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
    return least;
}

/* Queues the merge of a symbol with the next one, if there is any: by rank, then from the left. */
static void queue_pair(const struct merges *merges, struct merge_scratch *scratch, const int32_t *ids,
                       int32_t at) {
    struct symbol *symbol = &scratch->symbols[at];
    const struct merge *merge =
        symbol->next == NO_SYMBOL ? NULL : find_merge(merges, ids[at], ids[symbol->next]);
    symbol->rank = NO_RANK;
    if (merge) {
        symbol->rank = merge->rank;
        symbol->result = merge->result;
        heap_push(scratch, (uint64_t)merge->rank << 32 | at);
    }
}

static void merge_pair(const struct merges *merges, struct merge_scratch *scratch, int32_t *ids, int32_t at) {
    struct symbol *left = &scratch->symbols[at];
    struct symbol *right = &scratch->symbols[left->next];
    ids[at] = left->result;
    left->next = right->next;
    right->rank = NO_RANK;
    if (left->next != NO_SYMBOL) {
        scratch->symbols[left->next].previous = at;
    }
    queue_pair(merges, scratch, ids, at);
    if (left->previous != NO_SYMBOL) {
        queue_pair(merges, scratch, ids, left->previous);
    }
}

void merges_apply(const struct merges *merges, struct merge_scratch *scratch, struct tokens *tokens,
                  size_t start) {
    int32_t count = tokens->count - start;
    if (count < 2) {
        return;
    }
    int32_t *ids = tokens->ids + start;
    scratch->symbols =
        memory_grow(scratch->symbols, &scratch->symbol_capacity, count, sizeof *scratch->symbols);
    for (int32_t at = 0; at < count; at++) {
        scratch->symbols[at] =
            (struct symbol){.previous = at - 1, .next = at + 1 < count ? at + 1 : NO_SYMBOL};
        queue_pair(merges, scratch, ids, at);
    }
    while (scratch->heap_count > 0) {
        uint64_t key = heap_pop(scratch);
        int32_t at = key & UINT32_MAX;
        /* A pair that has changed since it was queued has another rank by now. */
        if (scratch->symbols[at].rank == key >> 32) {
            merge_pair(merges, scratch, ids, at);
        }
    }
    tokens->count = start;
    for (int32_t at = 0; at != NO_SYMBOL; at = scratch->symbols[at].next) {
        tokens->ids[tokens->count++] = ids[at];
    }
}

void merge_scratch_free(struct merge_scratch *scratch) {
    free(scratch->symbols);
    free(scratch->heap);
}
