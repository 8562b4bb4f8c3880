#include "scheduler/guesser.h"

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

static int32_t *slot_of(const struct guesser *guesser, const int32_t *ids, int end, int length) {
    uint64_t hash = length;
    for (int i = end - length; i < end; i++) {
        hash = (hash + (uint32_t)ids[i]) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 32;
    }
    return &guesser->ends[hash & (guesser->capacity - 1)];
}

static void remember(struct guesser *guesser, const int32_t *ids, int end) {
    for (size_t i = 0; i < COUNT_OF(KEY_LENGTHS) && KEY_LENGTHS[i] <= end; i++) {
        *slot_of(guesser, ids, end, KEY_LENGTHS[i]) = end;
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
static void look_up(struct guesser *guesser, const int32_t *ids, int end) {
    for (size_t i = 0; i < COUNT_OF(KEY_LENGTHS) && KEY_LENGTHS[i] <= end; i++) {
        int source = *slot_of(guesser, ids, end, KEY_LENGTHS[i]);
        int match = match_length(ids, source, end);
        if (match > guesser->match) {
            guesser->source = source;
            guesser->match = match;
        }
    }
}

static void learn(struct guesser *guesser, const int32_t *ids, int position) {
    if (guesser->source == 0) {
        return;
    }
    int grade = grade_of(guesser->match);
    bool hit = ids[guesser->source] == ids[position];
    guesser->hits[grade] = guesser->hits[grade] * MEMORY + (hit ? 1.0F : 0.0F);
    guesser->tries[grade] = guesser->tries[grade] * MEMORY + 1;
    guesser->source = hit ? guesser->source + 1 : 0;
    guesser->match = hit ? MIN(guesser->match + 1, LONGEST_MATCH) : 0;
}

/* Indexes the first `count` tokens anew, and keeps what was learnt. */
static void start_over(struct guesser *guesser, const int32_t *ids, int count) {
    guesser->capacity = FEWEST_SLOTS;
    while (guesser->capacity < MOST_SLOTS && guesser->capacity < 2 * SLOTS_PER_TOKEN * count) {
        guesser->capacity *= 2;
    }
    free(guesser->ends);
    guesser->ends = memory_new(guesser->capacity, sizeof *guesser->ends);
    for (int end = MAX(1, count - MOST_SLOTS / SLOTS_PER_TOKEN); end < count; end++) {
        remember(guesser, ids, end);
    }
    guesser->source = 0;
    guesser->match = 0;
    look_up(guesser, ids, count);
    guesser->seen = count;
}

void guesser_update(struct guesser *guesser, const struct tokens *tokens) {
    int count = tokens->count;
    bool crowded = guesser->capacity < MIN(SLOTS_PER_TOKEN * count, MOST_SLOTS);
    if (crowded || count - guesser->seen > MOST_LEARNT) {
        start_over(guesser, tokens->ids, count);
    }
    for (; guesser->seen < count; guesser->seen++) {
        learn(guesser, tokens->ids, guesser->seen);
        remember(guesser, tokens->ids, guesser->seen);
        look_up(guesser, tokens->ids, guesser->seen + 1);
    }
}

float guesser_chance(const struct guesser *guesser, int index) {
    if (guesser->source == 0) {
        return 0;
    }
    int grade = grade_of(guesser->match + index);
    return (guesser->hits[grade] + PRIOR_TRIES * PRIOR_CHANCES[grade]) /
           (guesser->tries[grade] + PRIOR_TRIES);
}

int32_t guesser_token(const struct guesser *guesser, const struct tokens *tokens, int index) {
    return tokens->ids[guesser->source + index % (guesser->seen - guesser->source)];
}

void guesser_free(struct guesser *guesser) {
    free(guesser->ends);
    *guesser = (struct guesser){0};
}
