/* One hash of a sequence's logits, however they are computed. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/forward_rig.h"
#include "tests/support/tiny_model.h"

enum {
    LENGTH = 300, /* more than one split of attention */
    MAX_NEIGHBOURS = 3,
    ROWS = 384,
};

struct way {
    struct cpu_settings cpu;
    int block_size;
    int chunk;
    int stride;
    int neighbours;
};

static const struct way PLAIN = {{.threads = 1}, .block_size = 16, .chunk = LENGTH, .stride = 1};

/* Every stride that the tests use divides this one. */
static const int HASHED_STRIDE = 3;

struct fixture {
    char *directory;
    int32_t tokens[LENGTH + MAX_NEIGHBOURS];
    struct digest expected;
};

static struct digest hash_logits(const struct scripted_sequence *sequence) {
    struct digester *digester = digester_new();
    for (int position = 0; position < LENGTH; position += HASHED_STRIDE) {
        const float *row = sequence->logits + position / sequence->stride * TINY_TOKENIZER_SIZE;
        assert_true(isnormal(row[0]) && row[0] != row[1]);
        digester_add(digester, row, TINY_TOKENIZER_SIZE * sizeof *row);
    }
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    return digest;
}

static struct digest run(const struct fixture *fixture, const struct way *way) {
    const struct model_settings settings = {{ROWS, ROWS, LENGTH}, way->block_size, .kv_bytes = 4 << 20};
    struct error error;
    struct model *model = forward_rig_open(fixture->directory, &way->cpu, &settings, &error);
    assert_non_null(model);
    struct scripted_sequence sequences[] = {
        {fixture->tokens + 1, 40, .chunk = 1, .stride = 1},
        {fixture->tokens + 2, 100, .chunk = 23, .stride = 50},
        {fixture->tokens + 3, 65, .chunk = 2, .stride = 1},
        {0},
    };
    struct scripted_sequence *probe = &sequences[way->neighbours];
    *probe = (struct scripted_sequence){fixture->tokens, LENGTH, way->chunk, way->stride};
    for (int i = 0; i <= way->neighbours; i++) {
        sequences[i].logits = memory_new(LENGTH * TINY_TOKENIZER_SIZE, sizeof(float));
    }
    forward_rig_run(model, sequences, way->neighbours + 1);
    struct digest digest = hash_logits(probe);
    for (int i = 0; i <= way->neighbours; i++) {
        free(sequences[i].logits);
    }
    forward_rig_close(model);
    return digest;
}

static void every_isa_gives_the_hash_however_the_work_is_cut(void **state) {
    static const struct way ways[] = {
        {{.threads = 2}, .block_size = 16, .chunk = LENGTH, .stride = 3},
        {{.threads = 1}, .block_size = 16, .chunk = 1, .stride = 1},
        {{.threads = 3}, .block_size = 256, .chunk = 37, .stride = 3, .neighbours = MAX_NEIGHBOURS},
        {{.threads = 1}, .block_size = 32, .chunk = 1, .stride = 3, .neighbours = MAX_NEIGHBOURS},
        {{.threads = 5}, .block_size = 64, .chunk = 255, .stride = 1, .neighbours = 1},
    };
    const struct fixture *fixture = *state;
    for (int isa = 0; cpu_isa_name(isa); isa++) {
        for (size_t i = 0; i < COUNT_OF(ways); i++) {
            struct way way = ways[i];
            way.cpu.isa = cpu_isa_name(isa);
            print_message("%s, way %zu\n", way.cpu.isa, i);
            assert_memory_equal(run(fixture, &way).bytes, fixture->expected.bytes, DIGEST_BYTES);
        }
    }
}

static void another_token_gives_another_hash(void **state) {
    struct fixture changed = *(struct fixture *)*state;
    changed.tokens[1] = (changed.tokens[1] + 1) % TINY_TOKENIZER_SIZE;
    assert_memory_not_equal(run(&changed, &PLAIN).bytes, changed.expected.bytes, DIGEST_BYTES);
}

static int make_fixture(void **state) {
    struct fixture *fixture = memory_new(1, sizeof *fixture);
    /* Widths that fill no whole vector or tile. */
    fixture->directory = tiny_model_write(&(struct tiny_model){
        .hidden_size = 40, .intermediate_size = 72, .query_heads = 3, .kv_heads = 1, .attention_bias = true});
    unsigned short random[3] = {1};
    for (size_t i = 0; i < COUNT_OF(fixture->tokens); i++) {
        fixture->tokens[i] = (int32_t)(nrand48(random) % TINY_TOKENIZER_SIZE);
    }
    fixture->expected = run(fixture, &PLAIN);
    *state = fixture;
    return 0;
}

static int remove_fixture(void **state) {
    struct fixture *fixture = *state;
    folder_remove(fixture->directory);
    free(fixture);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_isa_gives_the_hash_however_the_work_is_cut),
        cmocka_unit_test(another_token_gives_another_hash),
    };
    return cmocka_run_group_tests(tests, make_fixture, remove_fixture);
}
