#include "scheduler/ngram_proposer.h"

#include "base/memory.h"
#include "scheduler/sequence.h"

enum {
    LONGEST_MATCH = 32,
    MATCH_GRADES = 6,
    SLOTS_PER_TOKEN = 8,
    FEWEST_SLOTS = 1 << 10,
    MOST_SLOTS = 1 << 19, /* beyond that, the oldest tokens are forgotten */
    MOST_LEARNT = 64,     /* more new tokens than this are not all the model's own */
};

struct ngram_index {
    struct draft draft;
    int32_t *ends; /* [capacity] by the hash of an n-gram: the position after its latest occurrence */
    int capacity;
    int seen;   /* how many of the tokens */
    int source; /* where the draft starts among them, or 0 if there is none */
    int match;  /* how many tokens before `source` equal the last ones, up to a limit */
    float hits[MATCH_GRADES];
    float tries[MATCH_GRADES];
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

static int32_t *slot_of(const struct ngram_index *index, const int32_t *ids, int end, int length) {
    uint64_t hash = length;
    for (int i = end - length; i < end; i++) {
        hash = (hash + (uint32_t)ids[i]) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 32;
    }
    return &index->ends[hash & (index->capacity - 1)];
}

static void remember(struct ngram_index *index, const int32_t *ids, int end) {
    for (size_t i = 0; i < COUNT_OF(KEY_LENGTHS) && KEY_LENGTHS[i] <= end; i++) {
        *slot_of(index, ids, end, KEY_LENGTHS[i]) = end;
    }
}

static int match_length(const int32_t *ids, int source, int end) {
    int length = 0;
    while (length < MIN(source, LONGEST_MATCH) && ids[source - 1 - length] == ids[end - 1 - length]) {
        length++;
    }
    return length;
}

/* The source in hand stays, unless another has a longer match. */
static void look_up(struct ngram_index *index, const int32_t *ids, int end) {
    for (size_t i = 0; i < COUNT_OF(KEY_LENGTHS) && KEY_LENGTHS[i] <= end; i++) {
        int source = *slot_of(index, ids, end, KEY_LENGTHS[i]);
        int match = match_length(ids, source, end);
        if (match > index->match) {
            index->source = source;
            index->match = match;
        }
    }
}

static void learn(struct ngram_index *index, const int32_t *ids, int position) {
    if (index->source == 0) {
        return;
    }
    int grade = grade_of(index->match);
    bool hit = ids[index->source] == ids[position];
    index->hits[grade] = index->hits[grade] * MEMORY + (hit ? 1.0F : 0.0F);
    index->tries[grade] = index->tries[grade] * MEMORY + 1;
    index->source = hit ? index->source + 1 : 0;
    index->match = hit ? MIN(index->match + 1, LONGEST_MATCH) : 0;
}

/* Indexes the first `count` tokens anew, and keeps what was learnt. */
static void start_over(struct ngram_index *index, const int32_t *ids, int count) {
    index->capacity = FEWEST_SLOTS;
    while (index->capacity < MOST_SLOTS && index->capacity < 2 * SLOTS_PER_TOKEN * count) {
        index->capacity *= 2;
    }
    free(index->ends);
    index->ends = memory_new(index->capacity, sizeof *index->ends);
    for (int end = MAX(1, count - MOST_SLOTS / SLOTS_PER_TOKEN); end < count; end++) {
        remember(index, ids, end);
    }
    index->source = 0;
    index->match = 0;
    look_up(index, ids, count);
    index->seen = count;
}

static void update(struct ngram_index *index, const struct tokens *tokens) {
    int count = tokens->count;
    bool crowded = index->capacity < MIN(SLOTS_PER_TOKEN * count, MOST_SLOTS);
    if (crowded || count - index->seen > MOST_LEARNT) {
        start_over(index, tokens->ids, count);
    }
    for (; index->seen < count; index->seen++) {
        learn(index, tokens->ids, index->seen);
        remember(index, tokens->ids, index->seen);
        look_up(index, tokens->ids, index->seen + 1);
    }
}

/* A draft that runs into the end of the tokens goes on by repeating itself. */
static void fill_draft(struct ngram_index *index, const struct tokens *tokens, int most_tokens) {
    struct draft *draft = &index->draft;
    draft->length = index->source > 0 ? most_tokens : 0;
    for (int i = 0; i < draft->length; i++) {
        int grade = grade_of(index->match + i);
        draft->tokens[i] = tokens->ids[index->source + i % (index->seen - index->source)];
        draft->chances[i] =
            (index->hits[grade] + PRIOR_TRIES * PRIOR_CHANCES[grade]) / (index->tries[grade] + PRIOR_TRIES);
    }
}

static void free_index(struct draft *draft) {
    free(((struct ngram_index *)draft)->ends);
    free(draft);
}

static void propose(const struct proposer *proposer, struct sequence *const *sequences, int count,
                    int most_tokens) {
    (void)proposer;
    for (int i = 0; i < count; i++) {
        struct sequence *sequence = sequences[i];
        if (!sequence->draft) {
            sequence->draft = memory_new(1, sizeof(struct ngram_index));
            sequence->draft->free = free_index;
        }
        update((struct ngram_index *)sequence->draft, &sequence->tokens);
        fill_draft((struct ngram_index *)sequence->draft, &sequence->tokens, most_tokens);
    }
}

const struct proposer NGRAM_PROPOSER = {.propose = propose};
