#include "scheduler/ngram_proposer.h"

#include "base/memory.h"

enum {
    LONGEST_MATCH = 32,
    SLOTS_PER_TOKEN = 8,
    FEWEST_SLOTS = 1 << 10,
    MOST_SLOTS = 1 << 19, /* beyond that, the oldest tokens are forgotten */
    MOST_LEARNT = 64,     /* more new tokens than this are not all the model's own */
};

/* How many tokens are looked up together. */
static const int KEY_LENGTHS[] = {1, 2, 3, 6};

/* Before anything is known of a sequence: the chance of the next token, for matches of 1, 2, 3 to 4, 5 to 8,
 * 9 to 16 and more tokens. Each counts as PRIOR_TRIES tries. */
static const float PRIOR_CHANCES[MATCH_GRADES] = {0.1F, 0.25F, 0.45F, 0.7F, 0.85F, 0.95F};
static const float PRIOR_TRIES = 4;
static const float MEMORY = 0.95F; /* how much a try counts after each later one */

static int grade_of(int match) {
    int grade = 0;
    while (grade < MATCH_GRADES - 1 && match > 1 << grade) {
        grade++;
    }
    return grade;
}

static int32_t *slot_of(const struct ngram_proposer *ngram_proposer, const int32_t *ids, int end,
                        int length) {
    uint64_t hash = length;
    for (int i = end - length; i < end; i++) {
        hash = (hash + (uint32_t)ids[i]) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 32;
    }
    return &ngram_proposer->ends[hash & (ngram_proposer->capacity - 1)];
}

static void remember(struct ngram_proposer *ngram_proposer, const int32_t *ids, int end) {
    for (size_t i = 0; i < COUNT_OF(KEY_LENGTHS) && KEY_LENGTHS[i] <= end; i++) {
        *slot_of(ngram_proposer, ids, end, KEY_LENGTHS[i]) = end;
    }
}

static int match_length(const int32_t *ids, int source, int end) {
    int length = 0;
    while (length < MIN(source, LONGEST_MATCH) && ids[source - 1 - length] == ids[end - 1 - length]) {
        length++;
    }
    return length;
}

/* The guess in hand stays, unless another has a longer match. */
static void look_up(struct ngram_proposer *ngram_proposer, const int32_t *ids, int end) {
    for (size_t i = 0; i < COUNT_OF(KEY_LENGTHS) && KEY_LENGTHS[i] <= end; i++) {
        int source = *slot_of(ngram_proposer, ids, end, KEY_LENGTHS[i]);
        int match = match_length(ids, source, end);
        if (match > ngram_proposer->match) {
            ngram_proposer->source = source;
            ngram_proposer->match = match;
        }
    }
}

static void learn(struct ngram_proposer *ngram_proposer, const int32_t *ids, int position) {
    if (ngram_proposer->source == 0) {
        return;
    }
    int grade = grade_of(ngram_proposer->match);
    bool hit = ids[ngram_proposer->source] == ids[position];
    ngram_proposer->hits[grade] = ngram_proposer->hits[grade] * MEMORY + (hit ? 1.0F : 0.0F);
    ngram_proposer->tries[grade] = ngram_proposer->tries[grade] * MEMORY + 1;
    ngram_proposer->source = hit ? ngram_proposer->source + 1 : 0;
    ngram_proposer->match = hit ? MIN(ngram_proposer->match + 1, LONGEST_MATCH) : 0;
}

/* Indexes the first `count` tokens anew, and keeps what was learnt. */
static void start_over(struct ngram_proposer *ngram_proposer, const int32_t *ids, int count) {
    ngram_proposer->capacity = FEWEST_SLOTS;
    while (ngram_proposer->capacity < MOST_SLOTS && ngram_proposer->capacity < 2 * SLOTS_PER_TOKEN * count) {
        ngram_proposer->capacity *= 2;
    }
    free(ngram_proposer->ends);
    ngram_proposer->ends = memory_new(ngram_proposer->capacity, sizeof *ngram_proposer->ends);
    for (int end = MAX(1, count - MOST_SLOTS / SLOTS_PER_TOKEN); end < count; end++) {
        remember(ngram_proposer, ids, end);
    }
    ngram_proposer->source = 0;
    ngram_proposer->match = 0;
    look_up(ngram_proposer, ids, count);
    ngram_proposer->seen = count;
}

void ngram_proposer_update(struct ngram_proposer *ngram_proposer, const struct tokens *tokens) {
    int count = tokens->count;
    bool crowded = ngram_proposer->capacity < MIN(SLOTS_PER_TOKEN * count, MOST_SLOTS);
    if (crowded || count - ngram_proposer->seen > MOST_LEARNT) {
        start_over(ngram_proposer, tokens->ids, count);
    }
    for (; ngram_proposer->seen < count; ngram_proposer->seen++) {
        learn(ngram_proposer, tokens->ids, ngram_proposer->seen);
        remember(ngram_proposer, tokens->ids, ngram_proposer->seen);
        look_up(ngram_proposer, tokens->ids, ngram_proposer->seen + 1);
    }
}

float ngram_proposer_chance(const struct ngram_proposer *ngram_proposer, int index) {
    if (ngram_proposer->source == 0) {
        return 0;
    }
    int grade = grade_of(ngram_proposer->match + index);
    return (ngram_proposer->hits[grade] + PRIOR_TRIES * PRIOR_CHANCES[grade]) /
           (ngram_proposer->tries[grade] + PRIOR_TRIES);
}

int32_t ngram_proposer_token(const struct ngram_proposer *ngram_proposer, const struct tokens *tokens,
                             int index) {
    return tokens->ids[ngram_proposer->source + index % (ngram_proposer->seen - ngram_proposer->source)];
}

void ngram_proposer_free(struct ngram_proposer *ngram_proposer) {
    free(ngram_proposer->ends);
    *ngram_proposer = (struct ngram_proposer){0};
}
