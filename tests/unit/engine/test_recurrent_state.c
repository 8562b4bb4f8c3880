/* A model with recurrent state: what its snapshots save, and that they change no answer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/engine_rig.h"
#include "tests/support/tiny_model.h"

enum {
    MOST_RECOMPUTED = 63,
    THINK_TOKENS = 4, /* that a template drops from the end of the first prompt */
    QUESTION = 21,
    BLOCKS = 6,
    PARTS = BLOCKS + RIG_STATE_BLOCKS,
    PROMPT = BLOCKS * RIG_BLOCK_SIZE + 12,
    PREFIX = 1000 /* a handle that no job has */
};

/* The answer is mostly one letter, so that drafts are right for a while. With a penalty they are verified a
 * row at a time. */
static struct job *first_turn(int number) {
    struct job *job = rig_job(number, 100 + number, 70 + 3 * number);
    job->sampling.temperature = 100;
    job->sampling.presence_penalty = number % 3 == 0 ? 1 : 0;
    tokens_append(&job->bans.allowed, (int32_t[]){TINY_FIRST_BYTE + 'a', TINY_FIRST_BYTE + 'b'}, 2);
    rig_add_bias(job, TINY_FIRST_BYTE + 'a', 300);
    return job;
}

static struct job *second_turn(int number, int dropped, const struct tokens *answer) {
    struct job *job = rig_job(number, 100 + number - dropped, 2);
    tokens_append(&job->prompt, answer->ids, answer->count);
    for (int i = 0; i < QUESTION; i++) {
        tokens_push(&job->prompt, TINY_FIRST_BYTE + '?');
    }
    return job;
}

static void test_a_second_turn_computes_under_64_tokens_again(void **state) {
    struct rig *plain = rig_start(*state, (struct rig_settings){.no_prefix_caching = true});
    int most = 0;
    for (int round = 0; round < 4; round++) {
        struct rig *rig = rig_start(
            *state, (struct rig_settings){.overlaps_steps = round % 2, .speculative_tokens = round / 2 * 15});
        for (int number = round; number < 2 * RIG_BLOCK_SIZE; number += 4) {
            const struct outcome *first = rig_run(rig, first_turn(number));
            assert_same_answers(first, rig_run(plain, first_turn(number)));
            const struct tokens *answer = &first->answers[0].tokens;
            for (int dropped = 0; dropped <= THINK_TOKENS; dropped += THINK_TOKENS) {
                const struct outcome *outcome = rig_run(rig, second_turn(number, dropped, answer));
                assert_same_answers(outcome, rig_run(plain, second_turn(number, dropped, answer)));
                int seen = 100 + number + (dropped > 0 ? -dropped : (int)answer->count);
                most = MAX(most, seen - outcome->cached_tokens);
            }
        }
        assert_int_equal(rig->stats.kept_tokens > 10 && rig->stats.kept_tokens < rig->stats.drafted_tokens,
                         round / 2);
        rig_stop(rig);
    }
    print_message("at most %d tokens were computed again\n", most);
    assert_in_range(most, 1, MOST_RECOMPUTED);
    rig_stop(plain);
}

/* All three start, and then grow by more than the pool has left. */
static void test_preempted_sequences_give_the_same_answers(void **state) {
    enum {
        JOBS = 3
    };
    struct rig *plain = rig_start(*state, (struct rig_settings){.no_prefix_caching = true});
    for (int number = 0; number < JOBS; number++) {
        rig_run(plain, rig_job(number, 45, 120));
    }
    for (int round = 0; round < 6; round++) {
        struct rig *rig =
            rig_start(*state, (struct rig_settings){.block_count = 14 + (JOBS + 1) * RIG_STATE_BLOCKS,
                                                    .host_blocks = round / 2 == 1 ? 60 : 0,
                                                    .speculative_tokens = 4,
                                                    .overlaps_steps = round % 2,
                                                    .no_prefix_caching = round / 2 == 2,
                                                    .gated = true});
        for (int number = 0; number < JOBS; number++) {
            rig_submit(rig, rig_job(number, 45, 120));
        }
        rig_open_gate(rig);
        for (int number = 0; number < JOBS; number++) {
            assert_same_answers(rig_await(rig, rig->outcomes[number]), plain->outcomes[number]);
        }
        rig_await_idle(rig);
        assert_true(rig->stats.preemptions > 0);
        rig_stop(rig);
    }
    rig_stop(plain);
}

static void test_a_snapshot_comes_back_from_the_host_tier(void **state) {
    struct rig *rig =
        rig_start(*state, (struct rig_settings){.block_count = 8 + 2 * RIG_STATE_BLOCKS, .host_blocks = 100});
    const struct outcome *first = rig_run(rig, rig_job(0, PROMPT, 8));
    rig_run(rig, rig_job(1, PROMPT, 8));
    rig_run(rig, rig_job(2, PROMPT, 8));
    const struct outcome *again = rig_run(rig, rig_job(0, PROMPT, 8));
    assert_same_answers(again, first);
    assert_int_equal(again->cached_tokens, BLOCKS * RIG_BLOCK_SIZE);
    rig_stop(rig);
}

static int hold(struct rig *rig, const struct job *job) {
    engine_hold_prefix(rig->engine, PREFIX, job, BLOCKS);
    return rig_take_reply(rig).cached_blocks;
}

/* Returns how many blocks a job could skip afterwards. */
static int move_piece(struct rig *sender, struct rig *receiver, int first, int count) {
    engine_export_blocks(sender->engine, PREFIX, first, count);
    struct prefix_reply reply = rig_take_reply(sender);
    assert_int_equal(reply.bytes.length, count * engine_block_bytes(sender->engine));
    engine_import_blocks(receiver->engine, PREFIX, first, &reply.bytes);
    reply = rig_take_reply(receiver);
    assert_int_equal(reply.status, PREFIX_OK);
    assert_int_equal(reply.cached_blocks, first + count);
    return reply.hit_blocks;
}

/* The sender runs the prefix alone, as a prefill worker does, and takes no snapshot before its end. */
static void test_a_snapshot_travels_after_its_blocks_and_counts_only_whole(void **state) {
    struct rig *sender = rig_start(*state, (struct rig_settings){0});
    struct job *job = rig_job(0, PROMPT, 8);
    engine_hash_prompt(sender->engine, job);
    assert_int_equal(engine_prefix_blocks(sender->engine, PROMPT), BLOCKS);
    struct job *prefix = rig_job(0, BLOCKS * RIG_BLOCK_SIZE, 1);
    prefix->is_prefix = true;
    rig_run(sender, prefix);
    assert_int_equal(sender->gate.step_count, 1);
    assert_int_equal(hold(sender, job), PARTS);
    engine_export_blocks(sender->engine, PREFIX, PARTS - 1, 2);
    assert_int_equal(rig_take_reply(sender).status, PREFIX_REFUSED);

    const struct outcome *outcomes[2];
    struct rig *rigs[2];
    for (int arrives_whole = 0; arrives_whole <= 1; arrives_whole++) {
        struct rig *rig = rigs[arrives_whole] = rig_start(*state, (struct rig_settings){0});
        assert_int_equal(hold(rig, job), 0);
        assert_int_equal(move_piece(sender, rig, 0, BLOCKS - 2), 0);
        assert_int_equal(move_piece(sender, rig, BLOCKS - 2, 4), 0);
        if (arrives_whole) {
            assert_int_equal(move_piece(sender, rig, BLOCKS + 1, RIG_STATE_BLOCKS - 1), BLOCKS);
        }
        outcomes[arrives_whole] = rig_run(rig, rig_job(0, PROMPT, 8));
        assert_int_equal(outcomes[arrives_whole]->cached_tokens, arrives_whole * BLOCKS * RIG_BLOCK_SIZE);
    }
    assert_same_answers(outcomes[1], outcomes[0]);
    rig_stop(rigs[0]);
    rig_stop(rigs[1]);
    job_free(job);
    rig_stop(sender);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_second_turn_computes_under_64_tokens_again),
        cmocka_unit_test(test_preempted_sequences_give_the_same_answers),
        cmocka_unit_test(test_a_snapshot_comes_back_from_the_host_tier),
        cmocka_unit_test(test_a_snapshot_travels_after_its_blocks_and_counts_only_whole),
    };
    return cmocka_run_group_tests(tests, rig_write_hybrid_model, folder_tear_down);
}
