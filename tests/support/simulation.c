#include "tests/support/simulation.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "cache/block_hash.h"

enum {
    MAX_STEPS = 100000
};

static void copy_block(uint64_t **to, int to_block, uint64_t **from, int from_block) {
    for (int layer = 0; layer < SIMULATED_LAYERS; layer++) {
        memcpy(to[layer] + to_block * SIMULATED_BLOCK_SIZE, from[layer] + from_block * SIMULATED_BLOCK_SIZE,
               SIMULATED_BLOCK_SIZE * sizeof(uint64_t));
    }
}

static void copy_to_host(void *context, int slot, int32_t block) {
    struct simulation *simulation = context;
    copy_block(simulation->host, slot, simulation->slots, block);
    simulation->exports++;
}

static void copy_to_device(void *context, int slot, int32_t block) {
    struct simulation *simulation = context;
    copy_block(simulation->slots, block, simulation->host, slot);
    simulation->imports++;
}

static void check_and_mirror(void *mirror, const struct cache_event *event) {
    if (event->kind == CACHE_BLOCK_STORED) {
        struct digest parent = event->has_parent ? event->parent : (struct digest){0};
        struct digest hash = block_hash(&parent, event->tokens, SIMULATED_BLOCK_SIZE);
        assert_memory_equal(&hash, &event->hash, sizeof hash);
    }
    cache_mirror_apply(mirror, event);
}

struct cache_groups simulation_groups(const struct simulation_settings *settings) {
    struct cached_layer layers[(1 + MAX_SIMULATED_WINDOWS) * SIMULATED_LAYERS];
    int count = 0;
    for (; count < (int)COUNT_OF(layers); count++) {
        int window = count < SIMULATED_LAYERS ? 0 : settings->windows[count / SIMULATED_LAYERS - 1];
        if (count >= SIMULATED_LAYERS && window == 0) {
            break;
        }
        layers[count] = (struct cached_layer){1, window};
    }
    struct cache_groups groups = cache_groups_deal(layers, count, SIMULATED_BLOCK_SIZE, settings->rows);
    groups.state_blocks = settings->state_blocks;
    return groups;
}

struct simulation *simulation_new(const struct simulation_settings *settings) {
    int positions = settings->block_count * SIMULATED_BLOCK_SIZE;
    struct simulation *simulation = memory_new(1, sizeof *simulation);
    simulation->settings = *settings;
    simulation->groups = simulation_groups(settings);
    simulation->pool = block_pool_new(settings->block_count, SIMULATED_BLOCK_SIZE, &simulation->groups,
                                      check_and_mirror, &simulation->mirror);
    if (settings->host_slots > 0) {
        block_pool_add_host_tier(simulation->pool, settings->host_slots,
                                 &(struct block_copier){copy_to_host, copy_to_device, simulation});
    }
    struct step_limits limits = {.rows = settings->rows, .spans = settings->spans, .positions = positions};
    simulation->scheduler = scheduler_new(simulation->pool, &limits, settings->prefix_caching);
    for (int layer = 0; layer < SIMULATED_LAYERS; layer++) {
        simulation->slots[layer] = memory_new(positions, sizeof(uint64_t));
        simulation->host[layer] = memory_new(settings->host_slots * SIMULATED_BLOCK_SIZE, sizeof(uint64_t));
    }
    for (int i = 0; i < SIMULATED_HOLDS; i++) {
        scheduler_add_hold(simulation->scheduler, &simulation->holds[i]);
    }
    simulation->written_in_step = memory_new(positions, sizeof(int));
    return simulation;
}

static void assert_cached(void *context, const void *hash, size_t size, void *value) {
    (void)size;
    (void)value;
    struct simulation *simulation = context;
    struct block_key key = {*(const struct digest *)hash};
    if (cache_mirror_stored_at(&simulation->mirror, CACHE_TIER_DEVICE, hash) < 0) {
        assert_int_equal(block_pool_locate(simulation->pool, key), RESIDENCY_HOST);
    } else {
        assert_int_not_equal(block_pool_acquire_cached(simulation->pool, key), NO_BLOCK);
    }
}

void simulation_free(struct simulation *simulation) {
    for (int i = 0; i < SIMULATED_HOLDS; i++) {
        scheduler_remove_hold(simulation->scheduler, &simulation->holds[i]);
        block_table_free(&simulation->holds[i].table);
    }
    assert_int_equal(block_pool_active(simulation->pool), 0);
    /* Only group 0 has events. */
    int on_host = MIN(simulation->exports, simulation->settings.host_slots);
    assert_in_range(simulation->mirror.tier_counts[CACHE_TIER_HOST],
                    cache_groups_are_plain(&simulation->groups) ? on_host : 0, on_host);
    /* With all that the mirror knows held, taking the rest would evict any block that it does not know. */
    map_each(&simulation->mirror.blocks, assert_cached, simulation);
    while (block_pool_available(simulation->pool) > 0) {
        block_pool_allocate(simulation->pool);
    }

    for (int i = 0; i < simulation->sequence_count; i++) {
        tokens_free(&simulation->sequences[i].sequence.tokens);
    }
    for (int layer = 0; layer < SIMULATED_LAYERS; layer++) {
        free(simulation->slots[layer]);
        free(simulation->host[layer]);
    }
    scheduler_free(simulation->scheduler);
    block_pool_free(simulation->pool);
    cache_mirror_free(&simulation->mirror);
    free(simulation->written_in_step);
    free(simulation);
}

struct simulated_sequence *simulation_add(struct simulation *simulation, const int32_t *prompt,
                                          int prompt_length, int max_tokens) {
    assert_true(simulation->sequence_count < MAX_SIMULATED_SEQUENCES);
    struct simulated_sequence *simulated = &simulation->sequences[simulation->sequence_count++];
    simulated->sequence.owner = simulated;
    simulated->sequence.table.prompt_blocks = prompt_length / SIMULATED_BLOCK_SIZE;
    tokens_append(&simulated->sequence.tokens, prompt, prompt_length);
    simulated->sequence.prompt_length = prompt_length;
    simulated->sequence.max_length = prompt_length + max_tokens;
    simulated->sequence.priority = simulation->priority;
    simulated->stop_length = simulated->sequence.max_length;
    simulated->seed = simulation->sequence_count;
    simulated->live = true;
    simulation->live_count++;
    scheduler_add(simulation->scheduler, &simulated->sequence);
    return simulated;
}

struct simulated_sequence *simulation_add_unique(struct simulation *simulation, int prompt_length,
                                                 int max_tokens) {
    int32_t *prompt = memory_new(prompt_length, sizeof *prompt);
    prompt[0] = 100 + simulation->sequence_count;
    struct simulated_sequence *simulated = simulation_add(simulation, prompt, prompt_length, max_tokens);
    free(prompt);
    return simulated;
}

struct sequence *simulation_add_branch(struct simulation *simulation, int start, int shared, int length,
                                       int max_tokens) {
    int32_t *prompt = memory_new(length + 1, sizeof *prompt);
    prompt[0] = 100 + start;
    prompt[shared] = 200 + simulation->sequence_count;
    struct sequence *sequence = &simulation_add(simulation, prompt, length, max_tokens)->sequence;
    free(prompt);
    return sequence;
}

int simulation_run_branch(struct simulation *simulation, int start, int shared, int length) {
    const struct sequence *sequence = simulation_add_branch(simulation, start, shared, length, 1);
    simulation_finish(simulation);
    return sequence->cached_tokens;
}

int simulation_preempt_after(struct simulation *simulation, int steps) {
    simulation->priority = PRIORITY_BATCH;
    const struct sequence *preempted = simulation_add_branch(simulation, 0, 8, 8, 80);
    for (int i = 0; i < steps; i++) {
        simulation_step(simulation);
    }
    int computed = preempted->computed;
    simulation->priority = PRIORITY_INTERACTIVE;
    simulation_run_branch(simulation, 1, 100, 100);
    assert_int_equal(scheduler_counts(simulation->scheduler).preemptions, 1);
    return computed;
}

void simulation_remove(struct simulation *simulation, struct simulated_sequence *simulated) {
    scheduler_remove(simulation->scheduler, &simulated->sequence);
    simulated->live = false;
    simulation->live_count--;
}

void simulation_hold(struct simulation *simulation, struct hold *hold, const struct tokens *tokens) {
    scheduler_remove_hold(simulation->scheduler, hold);
    block_table_free(&hold->table);
    *hold = (struct hold){.priority = simulation->priority};
    scheduler_add_hold(simulation->scheduler, hold);
    block_table_gather(&hold->table, simulation->pool, tokens->ids,
                       (int)tokens->count / SIMULATED_BLOCK_SIZE);
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash + value + 1) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 29;
}

static uint64_t embed(int32_t token, int position) {
    return (uint64_t)position << 32 | (uint32_t)token;
}

static int first_seen(const struct simulation *simulation, int group, int position) {
    return group == 0 ? 0 : MAX(position + 1 - simulation->settings.windows[group - 1], 0);
}

/* Takes one row into the state, and returns its result. */
static uint64_t recur(const struct simulation *simulation, uint64_t *state, uint64_t value) {
    for (int i = 0; i < simulation->settings.state_blocks; i++) {
        value = state[i] = mix(state[i] + i, value);
    }
    return value;
}

static uint64_t expected_hash(const struct simulation *simulation, const struct tokens *tokens) {
    int count = (int)tokens->count;
    uint64_t *values = memory_new(count, sizeof *values);
    uint64_t state[MAX_SIMULATED_STATE_BLOCKS] = {0};
    for (int position = 0; position < count; position++) {
        values[position] = recur(simulation, state, embed(tokens->ids[position], position));
    }
    for (int layer = simulation->groups.count * SIMULATED_LAYERS - 1; layer >= SIMULATED_LAYERS; layer--) {
        for (int position = count - 1; position >= 0; position--) {
            uint64_t hash = 0;
            for (int seen = first_seen(simulation, layer / SIMULATED_LAYERS, position); seen <= position;
                 seen++) {
                hash = mix(hash, values[seen]);
            }
            values[position] = hash;
        }
    }
    uint64_t first_layer = 0;
    uint64_t second_layer = 0;
    for (int position = 0; position < count; position++) {
        first_layer = mix(first_layer, values[position]);
        second_layer = mix(second_layer, first_layer);
    }
    free(values);
    return second_layer;
}

static int slot_of(const struct batch *batch, const struct span *span, int group, int position) {
    int index = span->first_block + position / SIMULATED_BLOCK_SIZE;
    assert_true(index < batch->block_count);
    int32_t block = batch->blocks[group * batch->block_count + index];
    assert_int_not_equal(block, NO_BLOCK);
    return block * SIMULATED_BLOCK_SIZE + position % SIMULATED_BLOCK_SIZE;
}

/* Stores every row's value, and then replaces each with the hash of all that its row can see. */
static void run_layer(const struct simulation *simulation, uint64_t *values, int group, uint64_t *slots,
                      const struct batch *batch) {
    for (const struct span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        for (int i = 0; i < span->row_count; i++) {
            slots[slot_of(batch, span, group, span->first_position + i)] = values[span->first_row + i];
        }
    }
    for (const struct span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        uint64_t hash = 0;
        int seen = 0;
        for (int i = 0; i < span->row_count; i++) {
            if (group > 0) {
                hash = 0;
                seen = first_seen(simulation, group, span->first_position + i);
            }
            for (; seen <= span->first_position + i; seen++) {
                hash = mix(hash, slots[slot_of(batch, span, group, seen)]);
            }
            values[span->first_row + i] = hash;
        }
    }
}

static int state_slot(const struct batch *batch, int first, int index) {
    assert_in_range(first + index, 0, batch->state_block_count - 1);
    return batch->state_blocks[first + index] * SIMULATED_BLOCK_SIZE;
}

/* No span reads or writes what another writes. */
static void run_recurrent_layer(struct simulation *simulation, uint64_t *values, const struct batch *batch) {
    int size = simulation->settings.state_blocks;
    for (const struct span *span = batch->spans; size > 0 && span < batch->spans + batch->span_count;
         span++) {
        assert_in_range(span->state_rows, 1, span->row_count);
        assert_int_equal(span->state_in == NO_STATE, span->first_position == 0);
        for (int i = 0; i < size; i++) {
            int *written = &simulation->written_in_step[state_slot(batch, span->state_out, i)];
            assert_int_not_equal(*written, simulation->step_count);
            *written = simulation->step_count;
        }
    }
    for (const struct span *span = batch->spans; size > 0 && span < batch->spans + batch->span_count;
         span++) {
        uint64_t state[MAX_SIMULATED_STATE_BLOCKS] = {0};
        for (int i = 0; span->state_in != NO_STATE && i < size; i++) {
            int slot = state_slot(batch, span->state_in, i);
            assert_int_equal(simulation->written_in_step[slot] == simulation->step_count,
                             span->state_in == span->state_out);
            state[i] = simulation->slots[0][slot];
        }
        for (int row = 0; row < span->row_count; row++) {
            values[span->first_row + row] = recur(simulation, state, values[span->first_row + row]);
            for (int i = 0; row + 1 == span->state_rows && i < size; i++) {
                simulation->slots[0][state_slot(batch, span->state_out, i)] = state[i];
            }
        }
    }
}

static void run_forward(struct simulation *simulation, uint64_t *values, const struct batch *batch) {
    for (const struct span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        for (int i = 0; i < span->row_count; i++) {
            int32_t token = batch->tokens[span->first_row + i];
            if (token < 0) {
                assert_true(simulation->settings.overlaps_steps);
                token = simulation->sampled[batch_sampled_token(token)];
            }
            values[span->first_row + i] = embed(token, span->first_position + i);

            for (int group = 0; group < simulation->groups.count; group++) {
                int *written =
                    &simulation->written_in_step[slot_of(batch, span, group, span->first_position + i)];
                assert_int_not_equal(*written, simulation->step_count);
                *written = simulation->step_count;
            }
        }
    }
    run_recurrent_layer(simulation, values, batch);
    for (int group = simulation->groups.count - 1; group >= 0; group--) {
        for (int layer = 0; layer < SIMULATED_LAYERS; layer++) {
            run_layer(simulation, values, group, simulation->slots[layer], batch);
        }
    }
}

static void run_sample(struct simulation *simulation, struct plan *plan) {
    for (int i = 0; i < plan->sample_count; i++) {
        const struct sample *sample = &plan->samples[i];
        const struct simulated_sequence *simulated = sample->sequence ? sample->sequence->owner : NULL;
        simulation->sample_hashes[i] = simulation->outputs[sample->output];
        simulation->sampled[i] =
            mix(simulation->sample_hashes[i], simulated ? simulated->seed : 0) % SIMULATED_VOCABULARY;
    }
    simulation->in_flight = plan;
}

static void accept_samples(struct simulation *simulation, struct plan *plan) {
    for (int i = 0; i < plan->sample_count; i++) {
        struct sequence *sequence = plan->samples[i].sequence;
        if (!plan_keep_sample(plan, &plan->samples[i])) {
            continue;
        }
        struct simulated_sequence *simulated = sequence->owner;
        assert_true(simulated->live);
        assert_int_equal(simulation->sample_hashes[i], expected_hash(simulation, &sequence->tokens));
        tokens_push(&sequence->tokens, simulation->sampled[i]);
        if ((int)sequence->tokens.count == simulated->stop_length) {
            simulation_remove(simulation, simulated);
        }
    }
}

static void finish_step_in_flight(struct simulation *simulation) {
    struct plan *plan = simulation->in_flight;
    while (plan && plan->sample_count > 0) {
        accept_samples(simulation, plan);
        plan_follow_drafts(plan);
        run_sample(simulation, plan);
    }
    simulation->kept_drafts += plan ? plan->kept_rows : 0;
    simulation->in_flight = NULL;
}

static void check_layout(const struct simulation *simulation, const struct batch *batch) {
    assert_in_range(batch->row_count, 1, simulation->settings.rows);
    assert_in_range(batch->span_count, 1, simulation->settings.spans);
    assert_true(batch->output_count <= simulation->settings.spans);
    int row = 0;
    for (int i = 0; i < batch->span_count; i++) {
        assert_int_equal(batch->spans[i].first_row, row);
        assert_true(batch->spans[i].row_count > 1 || (batch->spans[i].row_count == 1 && row == i));
        row += batch->spans[i].row_count;
    }
    assert_int_equal(row, batch->row_count);
    for (int i = 1; i < batch->output_count; i++) {
        assert_true(batch->output_rows[i - 1] < batch->output_rows[i]);
    }
}

/* A cached block may be written only by the step that was being planned when it was stored. */
static void check_writes(const struct simulation *simulation, const struct plan *plan, int earlier_events) {
    for (int i = 0; i < plan->chunk_count; i++) {
        const struct block_table *table = &plan->chunks[i].sequence->table;
        assert_true(table->state.next_count > 0 || table->state.cached_count == 0);
        int first = plan->chunks[i].first_position / SIMULATED_BLOCK_SIZE;
        for (int index = first; index < table->groups[0].cached_count; index++) {
            assert_true(cache_mirror_stored_at(&simulation->mirror, CACHE_TIER_DEVICE,
                                               &table->hashes[index]) >= earlier_events);
        }
    }
}

static void count_holders(int *holders, const struct block_table *table) {
    for (int i = 0; i < table->state.count; i++) {
        holders[table->state.blocks[i]]++;
    }
    for (int i = 0; i < table->pinned.count; i++) {
        holders[table->pinned.blocks[i]]++;
    }
    for (int i = 0; i < table->state.next_count; i++) {
        holders[table->state.next[i]]++;
    }
    for (const struct group_table *own = table->groups; own < table->groups + MAX_CACHE_GROUPS; own++) {
        for (int index = own->first; index < own->count; index++) {
            holders[own->blocks[index]]++;
        }
    }
}

/* For each block; to be freed. */
static int *count_interactive_holds(const struct simulation *simulation) {
    int *holders = memory_new(simulation->settings.block_count, sizeof *holders);
    for (int i = 0; i < SIMULATED_HOLDS; i++) {
        if (simulation->holds[i].priority == PRIORITY_INTERACTIVE) {
            count_holders(holders, &simulation->holds[i].table);
        }
    }
    return holders;
}

/* Whether some waiting interactive sequence is too long for what is left by all but batch work. `holders`
 * comes with the holds as they were before the plan, since one may have been released for a batch sequence
 * after the interactive ones had their turn. */
static bool interactive_work_fills_the_pool(const struct simulation *simulation, int running, int *holders) {
    int longest = 0;
    for (int i = 0; i < simulation->sequence_count; i++) {
        const struct sequence *sequence = &simulation->sequences[i].sequence;
        if (sequence->priority == PRIORITY_INTERACTIVE) {
            count_holders(holders, &sequence->table);
            longest = MAX(longest, sequence->state == SEQUENCE_WAITING ? sequence->length : 0);
        }
    }
    int left = 0;
    for (int i = 0; i < simulation->settings.block_count; i++) {
        left += holders[i] == 0;
    }
    int needed = howmany(longest, SIMULATED_BLOCK_SIZE) + running + 2 * simulation->groups.state_blocks;
    for (int group = 1; group < simulation->groups.count; group++) {
        needed +=
            MIN(howmany(longest, SIMULATED_BLOCK_SIZE), simulation->groups.most_blocks[group]) + running;
    }
    return running > 0 && needed > left;
}

/* No batch sequence has anything that an interactive one could use. */
static void check_priorities(const struct simulation *simulation, const struct plan *plan, int *holders) {
    int rows[PRIORITY_COUNT] = {0};
    int chunks[PRIORITY_COUNT] = {0};
    bool is_cut = false; /* a prompt that makes for a snapshot keeps its rows, and others may wait for it */
    for (int i = 0; i < plan->chunk_count; i++) {
        rows[plan->chunks[i].sequence->priority] += plan->chunks[i].row_count;
        chunks[plan->chunks[i].sequence->priority]++;
        is_cut |= plan->chunks[i].sequence->priority == PRIORITY_INTERACTIVE &&
                  plan->chunks[i].sequence->snapshots.next_cut > 0;
    }
    int running[PRIORITY_COUNT] = {0};
    int waiting[PRIORITY_COUNT] = {0};
    int rationed = 0;
    for (int i = 0; i < simulation->sequence_count; i++) {
        const struct sequence *sequence = &simulation->sequences[i].sequence;
        running[sequence->priority] += sequence->state == SEQUENCE_RUNNING;
        waiting[sequence->priority] += sequence->state == SEQUENCE_WAITING;
        rationed += sequence->state == SEQUENCE_RUNNING && sequence->token_budget &&
                    sequence->token_budget->is_limited;
    }
    assert_true(running[PRIORITY_INTERACTIVE] + running[PRIORITY_BATCH] <= simulation->settings.spans);
    if (rows[PRIORITY_INTERACTIVE] < simulation->settings.rows && !is_cut) {
        assert_in_range(chunks[PRIORITY_INTERACTIVE], running[PRIORITY_INTERACTIVE] - rationed,
                        running[PRIORITY_INTERACTIVE]);
        assert_true(waiting[PRIORITY_INTERACTIVE] == 0 || running[PRIORITY_BATCH] == 0 ||
                    running[PRIORITY_INTERACTIVE] == simulation->settings.spans ||
                    interactive_work_fills_the_pool(simulation, running[PRIORITY_INTERACTIVE], holders));
    }
    if (rows[PRIORITY_INTERACTIVE] > 0) {
        assert_true(rows[PRIORITY_BATCH] <= howmany(simulation->settings.rows, BATCH_ROWS_DIVISOR));
    }
}

/* Each block is cached under its own group and hash, or is the table's alone. No window has more than its
 * share. */
static void check_table(const struct simulation *simulation, const struct block_table *table) {
    for (int group = 0; group < simulation->groups.count; group++) {
        const struct group_table *own = &table->groups[group];
        assert_in_range(own->cached_count, own->first, own->count);
        assert_true(group == 0 ? own->first == 0
                               : own->count - own->first <= simulation->groups.most_blocks[group]);
        for (int index = 0; index < own->count; index++) {
            if (index < own->first) {
                assert_true(own->blocks[index] == NO_BLOCK);
            } else if (index < own->cached_count) {
                assert_true(
                    own->blocks[index] ==
                    block_pool_find(simulation->pool, (struct block_key){table->hashes[index], group}));
            } else {
                assert_true(block_pool_ref_count(simulation->pool, own->blocks[index]) == 1);
            }
        }
    }
}

static void check_pool(const struct simulation *simulation) {
    int *holders = memory_new(simulation->settings.block_count, sizeof *holders);
    for (int i = 0; i < simulation->sequence_count; i++) {
        if (simulation->sequences[i].live) {
            check_table(simulation, &simulation->sequences[i].sequence.table);
        }
        count_holders(holders, &simulation->sequences[i].sequence.table);
    }
    for (int i = 0; i < SIMULATED_HOLDS; i++) {
        check_table(simulation, &simulation->holds[i].table);
        count_holders(holders, &simulation->holds[i].table);
    }
    struct error error;
    if (!block_pool_check(simulation->pool, holders, &error)) {
        fail_msg("%s", error.message);
    }
    free(holders);
}

const struct plan *simulation_step(struct simulation *simulation) {
    int earlier_events = simulation->mirror.event_count;
    int *holders = count_interactive_holds(simulation);
    struct plan *plan = scheduler_plan(simulation->scheduler, &simulation->settings.speculation);
    assert_true(plan || scheduler_counts(simulation->scheduler).waiting == 0);
    uint64_t values[MAX_SIMULATED_ROWS] = {0};
    if (plan) {
        assert_true(++simulation->step_count < MAX_STEPS);
        simulation->row_count += plan->batch.row_count;
        check_priorities(simulation, plan, holders);
        check_layout(simulation, &plan->batch);
        check_writes(simulation, plan, earlier_events);
        run_forward(simulation, values, &plan->batch);
    }
    free(holders);
    finish_step_in_flight(simulation);
    if (plan) {
        for (int i = 0; i < plan->batch.output_count; i++) {
            simulation->outputs[i] = values[plan->batch.output_rows[i]];
        }
        run_sample(simulation, plan);
    }
    if (!simulation->settings.overlaps_steps || (plan && plan->is_awaited)) {
        finish_step_in_flight(simulation);
    }
    check_pool(simulation);
    return plan;
}

void simulation_finish(struct simulation *simulation) {
    while (simulation_step(simulation)) {
    }
    assert_int_equal(simulation->live_count, 0);
}
