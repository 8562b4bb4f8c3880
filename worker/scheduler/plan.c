#include "scheduler/plan.h"

#include <string.h>

#include "base/memory.h"

void plan_init(struct plan *plan, const struct step_limits *limits, int index) {
    *plan = (struct plan){
        .samples = memory_new(limits->spans, sizeof *plan->samples),
        .chunks = memory_new(limits->spans, sizeof *plan->chunks),
        .index = index,
        .tokens = memory_new(limits->rows, sizeof *plan->tokens),
        .spans = memory_new(limits->spans, sizeof *plan->spans),
        .output_rows = memory_new(limits->spans, sizeof *plan->output_rows),
    };
}

void plan_free(struct plan *plan) {
    free(plan->samples);
    free(plan->chunks);
    free(plan->tokens);
    free(plan->spans);
    free(plan->output_rows);
    free(plan->blocks);
    free(plan->state_blocks);
}

void plan_clear(struct plan *plan) {
    plan->chunk_count = 0;
    plan->sample_count = 0;
    plan->drafted_rows = 0;
    plan->kept_rows = 0;
    plan->logprob_rows = 0;
    plan->is_awaited = false;
    plan->batch =
        (struct batch){.tokens = plan->tokens, .spans = plan->spans, .output_rows = plan->output_rows};
}

int plan_add(struct plan *plan, struct sequence *sequence, int row_count, int state_rows) {
    int end = sequence->computed + row_count;
    int logprob_rows = MAX(MIN(end, sequence->logprobs_end) - sequence->logprobs_planned, 0);
    int replayed = MIN(sequence->replayed, row_count);
    plan->chunks[plan->chunk_count++] =
        (struct chunk){sequence, sequence->computed, row_count, logprob_rows, state_rows, replayed};
    state_table_advance(&sequence->table.state, sequence->computed + state_rows);
    sequence->replayed -= replayed;
    plan->logprob_rows += logprob_rows;
    sequence->logprobs_planned += logprob_rows;
    sequence->computed = end;
    return logprob_rows + (end == sequence->length);
}

static void add_sample(struct plan *plan, struct sample sample) {
    sample.sequence->length++;
    sample.sequence->sample_index[plan->index] = plan->sample_count;
    plan->samples[plan->sample_count++] = sample;
}

/* In both of these, the chunk's own rows are the last of the batch so far. */

static void lay_out_prompt_logprobs(struct plan *plan, const struct chunk *chunk) {
    struct batch *batch = &plan->batch;
    int end = chunk->sequence->logprobs_planned;
    int first_row = batch->row_count - chunk->row_count;
    for (int position = end - chunk->logprob_rows; position < end; position++) {
        plan->samples[plan->sample_count++] = (struct sample){
            .sequence = chunk->sequence, .output = batch->output_count, .prompt_position = position + 1};
        plan->output_rows[batch->output_count++] = first_row + position - chunk->first_position;
    }
}

static void lay_out_outputs(struct plan *plan, const struct chunk *chunk) {
    struct batch *batch = &plan->batch;
    struct sequence *sequence = chunk->sequence;
    add_sample(plan,
               (struct sample){sequence, batch->output_count, sequence->samples_ahead ? 0 : chunk->drafted});
    plan->output_rows[batch->output_count++] = batch->row_count - 1;
    for (int i = 0; i < chunk->drafted; i++) {
        if (sequence->samples_ahead) {
            plan->samples[plan->sample_count++] =
                (struct sample){sequence, batch->output_count, .ahead_at = sequence->length + i};
        }
        plan->output_rows[batch->output_count++] = batch->row_count;
        plan->tokens[batch->row_count++] = sequence->draft->tokens[i];
    }
    plan->drafted_rows += chunk->drafted;
}

/* Returns where they start in the batch's `state_blocks`, or NO_STATE if there are none. */
static int add_state(struct plan *plan, const int32_t *blocks, int count) {
    if (count == 0) {
        return NO_STATE;
    }
    struct batch *batch = &plan->batch;
    int first = batch->state_block_count;
    batch->state_block_count += count;
    batch->state_blocks = plan->state_blocks =
        memory_grow(plan->state_blocks, &plan->state_capacity, batch->state_block_count, sizeof *blocks);
    memcpy(plan->state_blocks + first, blocks, count * sizeof *blocks);
    return first;
}

static void lay_out_chunk(struct plan *plan, const struct plan *previous, const struct chunk *chunk) {
    struct batch *batch = &plan->batch;
    struct sequence *sequence = chunk->sequence;
    int end = chunk->first_position + chunk->row_count;
    const struct state_table *state = &sequence->table.state;
    int state_in = add_state(plan, state->blocks, state->count);
    int state_out = state->next_count > 0 ? add_state(plan, state->next, state->next_count) : state_in;

    plan->spans[batch->span_count++] = (struct span){
        .first_row = batch->row_count,
        .row_count = chunk->row_count + chunk->drafted,
        .first_position = chunk->first_position,
        .first_block = chunk->first_block,
        .adapter = sequence->adapter,
        .state_in = state_in,
        .state_out = state_out,
        .state_rows = chunk->state_rows,
    };
    for (int position = chunk->first_position; position < end; position++) {
        bool is_known = position < (int)sequence->tokens.count;
        plan->tokens[batch->row_count++] = is_known
                                               ? sequence->tokens.ids[position]
                                               : batch_sampled_token(sequence->sample_index[previous->index]);
    }
    lay_out_prompt_logprobs(plan, chunk);
    if (end == sequence->length) {
        lay_out_outputs(plan, chunk);
    }
}

static int count_blocks(const struct chunk *chunk, int block_size) {
    return howmany(chunk->first_position + chunk->row_count + chunk->drafted, block_size);
}

static void lay_out_blocks(struct plan *plan, int block_size, int group_count) {
    struct batch *batch = &plan->batch;
    for (struct chunk *chunk = plan->chunks; chunk < plan->chunks + plan->chunk_count; chunk++) {
        chunk->first_block = batch->block_count;
        batch->block_count += count_blocks(chunk, block_size);
    }
    plan->blocks = memory_grow(plan->blocks, &plan->block_capacity, (size_t)group_count * batch->block_count,
                               sizeof *plan->blocks);
    batch->blocks = plan->blocks;
    for (const struct chunk *chunk = plan->chunks; chunk < plan->chunks + plan->chunk_count; chunk++) {
        for (int group = 0; group < group_count; group++) {
            memcpy(plan->blocks + (size_t)group * batch->block_count + chunk->first_block,
                   chunk->sequence->table.groups[group].blocks,
                   count_blocks(chunk, block_size) * sizeof *plan->blocks);
        }
    }
}

void plan_lay_out(struct plan *plan, const struct plan *previous, const struct block_pool *pool) {
    lay_out_blocks(plan, block_pool_block_size(pool), block_pool_groups(pool)->count);
    for (int i = 0; i < plan->chunk_count; i++) {
        if (plan->chunks[i].row_count + plan->chunks[i].drafted == 1) {
            lay_out_chunk(plan, previous, &plan->chunks[i]);
        }
    }
    for (int i = 0; i < plan->chunk_count; i++) {
        if (plan->chunks[i].row_count + plan->chunks[i].drafted > 1) {
            lay_out_chunk(plan, previous, &plan->chunks[i]);
        }
    }
}

/* Keeps the drafted row behind this output if it had the sequence's latest token. */
static bool keep_row(struct plan *plan, struct sequence *sequence, int output) {
    bool is_right =
        plan->tokens[plan->output_rows[output]] == sequence->tokens.ids[sequence->tokens.count - 1];
    sequence->computed += is_right;
    plan->kept_rows += is_right;
    return is_right;
}

bool plan_keep_sample(struct plan *plan, const struct sample *sample) {
    struct sequence *sequence = sample->sequence;
    if (!sequence || sample->ahead_at == 0) {
        return sequence != NULL;
    }
    bool is_kept = sample->ahead_at == sequence->length && keep_row(plan, sequence, sample->output);
    sequence->length += is_kept;
    return is_kept;
}

void plan_follow_drafts(struct plan *plan) {
    int count = plan->sample_count;
    plan->sample_count = 0;
    for (int i = 0; i < count; i++) {
        struct sample sample = plan->samples[i];
        if (sample.sequence && sample.drafted > 0 && keep_row(plan, sample.sequence, sample.output + 1)) {
            add_sample(plan, (struct sample){sample.sequence, sample.output + 1, sample.drafted - 1});
        }
    }
}

void plan_forget(struct plan *plan, const struct sequence *sequence) {
    struct sample *sample = &plan->samples[sequence->sample_index[plan->index]];
    if (sample->sequence == sequence) {
        sample->sequence = NULL;
    }
    for (int i = 0; plan->logprob_rows + plan->drafted_rows > 0 && i < plan->sample_count; i++) {
        if (plan->samples[i].sequence == sequence) {
            plan->samples[i].sequence = NULL;
        }
    }
}
