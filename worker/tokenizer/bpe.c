#include "tokenizer/bpe.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "tokenizer/component.h"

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

/* Fills zeroed `merges`. Those that would make a special token are left out: no text can forge one. */
static bool merges_read(struct merges *merges, const struct vocabulary *vocabulary,
                        const struct tokenizer_json *json, struct error *error) {
    const char *text = json->merge_text.data;
    merges->sorted = memory_new(json->merge_count, sizeof *merges->sorted);
    merges->starts = memory_new(vocabulary->size + 1, sizeof *merges->starts);
    for (size_t rank = 0; rank < json->merge_count; rank++) {
        prefetch_tokens(vocabulary, text, json->merges[MIN(rank + PREFETCH_AHEAD, json->merge_count - 1)]);
        struct spelt_merge spelt = json->merges[rank];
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

/* Merges the tokens from `start` on, in place, until no merge applies. Takes n log n time. */
static void merges_apply(const struct merges *merges, struct merge_scratch *scratch, struct tokens *tokens,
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

static const char *const UNSUPPORTED_SETTINGS[] = {"dropout", "continuing_subword_prefix",
                                                   "end_of_word_suffix"};

/* A word is merged a run at a time, cut wherever no merge could join two neighbours. That keeps the heap
 * small, and lets a limit stop the work early, even where the whole prompt is one word. */
struct word_state {
    const struct bpe *bpe;
    struct merge_scratch *scratch;
    struct tokens *out;
    size_t max_count;
    size_t run_start;  /* in `out`: the tokens from here on are not merged yet */
    uint8_t last_byte; /* of the last token's spelling */
    bool unknown_is_pending;
};

static int32_t find_ordinary(const struct vocabulary *vocabulary, const char *spelling, size_t length) {
    int32_t id = vocabulary_find(vocabulary, spelling, length);
    if (id == NO_TOKEN || vocabulary->entries[id].is_control || vocabulary->entries[id].outside_model) {
        return NO_TOKEN;
    }
    return id;
}

static bool check_supported(json_t *model, struct error *error) {
    const char *type = "BPE"; /* the oldest files name none */
    if (!component_unpack(model, error, "{s?s}", "type", &type)) {
        return false;
    }
    if (strcmp(type, "BPE") != 0) {
        return error_set(error, ERROR_SETUP, "the type \"%s\" is not supported, only BPE", type);
    }
    for (size_t i = 0; i < COUNT_OF(UNSUPPORTED_SETTINGS); i++) {
        json_t *value = json_object_get(model, UNSUPPORTED_SETTINGS[i]);
        if (json_number_value(value) != 0 || json_string_length(value) > 0) {
            return error_set(error, ERROR_SETUP, "\"%s\" is not supported", UNSUPPORTED_SETTINGS[i]);
        }
    }
    return json_object_get(model, "merges") || error_set(error, ERROR_SETUP, "\"merges\" is missing");
}

static bool read_unknown_token(struct bpe *bpe, json_t *model, struct error *error) {
    const char *spelling = json_string_value(json_object_get(model, "unk_token"));
    bpe->unknown_id = spelling ? vocabulary_find(bpe->vocabulary, spelling, strlen(spelling)) : NO_TOKEN;
    return !spelling || vocabulary_has(bpe->vocabulary, bpe->unknown_id) ||
           error_set(error, ERROR_SETUP, "the unk_token \"%s\" is not in the vocabulary", spelling);
}

static void find_single_tokens(struct bpe *bpe, bool byte_fallback) {
    char spelling[sizeof "<0x00>"];
    for (int character = 0; character < BPE_QUICK_CHARACTERS; character++) {
        size_t length = utf8proc_encode_char(character, (uint8_t *)spelling);
        bpe->character_ids[character] = find_ordinary(bpe->vocabulary, spelling, length);
    }
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        size_t length = snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->byte_ids[byte] = byte_fallback ? find_ordinary(bpe->vocabulary, spelling, length) : NO_TOKEN;
    }
}

bool bpe_read(struct bpe *bpe, const struct vocabulary *vocabulary, const struct tokenizer_json *json,
              struct error *error) {
    json_t *model = json_object_get(json->settings, "model");
    bpe->vocabulary = vocabulary;
    bpe->fuse_unknown = json_is_true(json_object_get(model, "fuse_unk"));
    bpe->ignore_merges = json_is_true(json_object_get(model, "ignore_merges"));
    find_single_tokens(bpe, json_is_true(json_object_get(model, "byte_fallback")));
    bool ok = check_supported(model, error) &&
              (vocabulary->size > 0 || error_set(error, ERROR_SETUP, "\"vocab\" is missing or empty")) &&
              read_unknown_token(bpe, model, error) && merges_read(&bpe->merges, vocabulary, json, error);
    return ok || error_prefix(error, "model");
}

void bpe_free(struct bpe *bpe) {
    free(bpe->merges.sorted);
    free(bpe->merges.starts);
}

static void finish_run(struct word_state *state) {
    merges_apply(&state->bpe->merges, state->scratch, state->out, state->run_start);
    state->run_start = state->out->count;
}

static void add_token(struct word_state *state, int32_t id) {
    struct piece spelling = vocabulary_spelling(state->bpe->vocabulary, id);
    if (!state->bpe->merges.may_join[state->last_byte][(uint8_t)spelling.text[0]]) {
        finish_run(state);
    }
    state->last_byte = spelling.text[spelling.length - 1];
    tokens_push(state->out, id);
}

static void add_pending_unknown(struct word_state *state) {
    if (state->unknown_is_pending) {
        add_token(state, state->bpe->unknown_id);
        state->unknown_is_pending = false;
    }
}

static bool add_as_bytes(struct word_state *state, struct piece character) {
    for (size_t i = 0; i < character.length; i++) {
        if (state->bpe->byte_ids[(uint8_t)character.text[i]] == NO_TOKEN) {
            return false;
        }
    }
    for (size_t i = 0; i < character.length; i++) {
        add_token(state, state->bpe->byte_ids[(uint8_t)character.text[i]]);
    }
    return true;
}

static void add_character(struct word_state *state, int32_t character, struct piece spelling) {
    const struct bpe *bpe = state->bpe;
    int32_t id = character < BPE_QUICK_CHARACTERS
                     ? bpe->character_ids[character]
                     : find_ordinary(bpe->vocabulary, spelling.text, spelling.length);
    if (id != NO_TOKEN) {
        add_pending_unknown(state);
        add_token(state, id);
    } else if (!add_as_bytes(state, spelling)) {
        if (!bpe->fuse_unknown) {
            add_pending_unknown(state);
        }
        state->unknown_is_pending = bpe->unknown_id != NO_TOKEN;
    }
}

/* However well the run merges, each of its tokens is spelt with at most `longest` bytes. */
static bool may_fit(const struct word_state *state) {
    size_t run_length = state->out->count - state->run_start;
    return state->out->count <= state->max_count ||
           state->run_start + run_length / state->bpe->vocabulary->longest <= state->max_count;
}

bool bpe_encode(const struct bpe *bpe, struct merge_scratch *scratch, struct tokens *out, struct piece word,
                size_t max_count) {
    int32_t whole = bpe->ignore_merges ? find_ordinary(bpe->vocabulary, word.text, word.length) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        tokens_push(out, whole);
        return out->count <= max_count;
    }
    struct word_state state = {bpe, scratch, out, max_count, .run_start = out->count};
    for (size_t at = 0; at < word.length;) {
        size_t start = at;
        int32_t character = piece_next(word, &at);
        add_character(&state, character, piece_slice(word, start, at));
        if (!may_fit(&state)) {
            return false;
        }
    }
    add_pending_unknown(&state);
    finish_run(&state);
    return out->count <= max_count;
}
