/* An indexer's choice. Scores go to a shortlist, which keeps its best k whenever it is full, so memory does
 * not grow with the context. When rows are too few for the threads, an item is one part of a row, and a
 * second loop chooses among what the parts kept. */
#pragma once

#include "kernels/cpu/ops/attention_split.h"
#include "kernels/cpu/ops/entries.h"

enum {
    RANK_DIGIT_BITS = 8,
    RANK_DIGITS = 1 << RANK_DIGIT_BITS,
    SCORED_PAGES = 4, /* at once: they stay in L1 for all the heads */
    SCORED_ENTRIES = SCORED_PAGES * PAGE_POSITIONS,
};

/* In the order of their entries. */
struct shortlist {
    int k;
    int count;
    uint32_t least; /* no lower rank can be among the best */
    struct ranked_entry candidates[2 * MAX_CHOSEN];
};

/* Radix select. `ties` ends as how many of the k-th highest rank are among the best. */
static void shortlist_keep_best(struct shortlist *list) {
    if (list->count <= list->k) {
        return;
    }
    const struct ranked_entry *end = list->candidates + list->count;
    uint32_t cut = 0;
    int ties = list->k;
    for (int shift = 32 - RANK_DIGIT_BITS; shift >= 0; shift -= RANK_DIGIT_BITS) {
        int counts[RANK_DIGITS] = {0};
        for (const struct ranked_entry *own = list->candidates; own < end; own++) {
            counts[(own->rank >> shift) % RANK_DIGITS] += (own->rank ^ cut) >> shift < RANK_DIGITS;
        }
        uint32_t digit = RANK_DIGITS - 1;
        for (; counts[digit] < ties; digit--) {
            ties -= counts[digit];
        }
        cut |= digit << shift;
    }
    list->count = 0;
    list->least = cut;
    for (const struct ranked_entry *own = list->candidates; own < end; own++) {
        if (own->rank > cut || (own->rank == cut && ties-- > 0)) {
            list->candidates[list->count++] = *own;
        }
    }
}

ALWAYS_INLINE void shortlist_start(struct shortlist *list, int k) {
    list->k = k;
    list->count = 0;
    list->least = 0;
}

ALWAYS_INLINE void shortlist_add(struct shortlist *list, struct ranked_entry candidate) {
    list->candidates[list->count] = candidate;
    list->count += candidate.rank >= list->least;
    if (list->count == 2 * list->k) {
        shortlist_keep_best(list);
    }
}

struct choice {
    const struct row *rows;
    struct activation *out;
    const struct choose_entries_args *args;
    const struct pool_layer *layer;
    int most_parts;
    struct ranked_entry *kept; /* [rows, most_parts, k] */
};

static int entries_seen(const struct choice *choice, int row) {
    return (choice->rows[row].position + 1) / entry_stride(choice->layer);
}

/* `queries` are MAX_KEY_SIZE apart. */
static void score_entries(float *scores, const struct choice *choice, int row, const operand *queries,
                          struct range entries) {
    int size = choice->layer->shape.head_size;
    int count = entries.end - entries.first;
    _Alignas(LINE_BYTES) bf16_pair copies[SCORED_PAGES][MAX_INDEX_SIZE * PAGE_STEPS];
    const void *pages[SCORED_PAGES];
    for (int page = 0; page * PAGE_POSITIONS < count; page++) {
        const bf16_pair *from[PAGE_POSITIONS];
        for (int slot = 0; slot < PAGE_POSITIONS; slot++) {
            int entry = MIN(entries.first + page * PAGE_POSITIONS + slot, entries.end - 1);
            from[slot] = entry_at(choice->layer, choice->rows[row].blocks, entry);
        }
        page_of_entries(copies[page], from, size);
        pages[page] = copies[page];
    }
    const struct split split = {.head_size = size, .keys = pages};
    const float *weights = choice->args->weights ? activation_row(choice->args->weights, row) : NULL;
    int heads = choice->args->queries->width / size;
    memset(scores, 0, SCORED_ENTRIES * sizeof *scores);
    for (int first = 0; first < heads; first += TILE_ROWS) {
        struct split_scratch scratch;
        int tile_heads = MIN(heads - first, TILE_ROWS);
        score_bf16(&scratch, &split, queries + first * MAX_KEY_SIZE, count, tile_heads);
        for (int head = 0; head < tile_heads; head++) {
            vec weight = vec_all(weights ? weights[first + head] : 1);
            for (int i = 0; i < count; i += LANES) {
                vec positive = vec_max(vec_all(0), vec_load(&scratch.scores[head][i]));
                vec_store(scores + i, vec_fma(positive, weight, vec_load(scores + i)));
            }
        }
    }
}

static void shortlist_entries(struct shortlist *list, const struct choice *choice, int row,
                              struct range entries) {
    int size = choice->layer->shape.head_size;
    const operand *from = activation_row(choice->args->queries, row);
    _Alignas(LINE_BYTES) operand queries[MAX_INDEX_HEADS][MAX_KEY_SIZE];
    for (int head = 0; head * size < choice->args->queries->width; head++) {
        memcpy(queries[head], from + head * size, size * sizeof *from);
    }
    for (int first = entries.first; first < entries.end; first += SCORED_ENTRIES) {
        struct range scored = {first, MIN(first + SCORED_ENTRIES, entries.end)};
        _Alignas(LINE_BYTES) float scores[SCORED_ENTRIES];
        score_entries(scores, choice, row, queries[0], scored);
        for (int entry = first; entry < scored.end; entry++) {
            shortlist_add(list, (struct ranked_entry){choice_rank(scores[entry - first]), entry});
        }
    }
    shortlist_keep_best(list);
}

static void write_choice(const struct choice *choice, int row, const struct shortlist *list) {
    float *out = activation_row(choice->out, row);
    for (int i = 0; i < list->k; i++) {
        out[i] = i < list->count ? (float)list->candidates[i].entry : -1;
    }
}

static void choose_in_part(const void *task, int item, int thread) {
    (void)thread;
    const struct choice *choice = task;
    int row = item / choice->most_parts;
    int part = item % choice->most_parts;
    int seen = entries_seen(choice, row);
    struct shortlist list;
    shortlist_start(&list, choice->out->width);
    struct choice_parts parts = choice_cut(seen, choice->most_parts, list.k);
    if (part >= parts.count) {
        return;
    }
    if (seen > list.k) {
        shortlist_entries(&list, choice, row,
                          (struct range){part * parts.length, MIN((part + 1) * parts.length, seen)});
    } else {
        for (int entry = 0; entry < seen; entry++) {
            shortlist_add(&list, (struct ranked_entry){0, entry});
        }
    }
    if (parts.count == 1) {
        write_choice(choice, row, &list);
    } else {
        memcpy(choice->kept + item * list.k, list.candidates, list.count * sizeof *choice->kept);
    }
}

static void choose_among_parts(const void *task, int row, int thread) {
    (void)thread;
    const struct choice *choice = task;
    struct shortlist list;
    shortlist_start(&list, choice->out->width);
    struct choice_parts parts = choice_cut(entries_seen(choice, row), choice->most_parts, list.k);
    if (parts.count == 1) {
        return;
    }
    for (int i = 0; i < parts.candidates; i++) {
        shortlist_add(&list, choice->kept[row * choice->most_parts * list.k + i]);
    }
    shortlist_keep_best(&list);
    write_choice(choice, row, &list);
}

static void choose_entries(struct step *step, struct activation *out,
                           const struct choose_entries_args *args) {
    int rows = step->batch->row_count;
    struct choice choice = {step->rows, out, args, step_enter_layer(step, args->pool, args->layer), 1};
    int most_seen = (step->last_position + 1) / entry_stride(choice.layer);
    if (choice_cut(most_seen, divide_up(step_wanted_items(step), rows), out->width).count > 1) {
        choice.most_parts = divide_up(step_wanted_items(step), rows);
        choice.kept = memory_new((size_t)rows * choice.most_parts * out->width, sizeof *choice.kept);
    }
    threads_run(step->threads, choose_in_part, &choice, rows * choice.most_parts);
    if (choice.kept) {
        threads_run(step->threads, choose_among_parts, &choice, rows);
    }
    free(choice.kept);
}
