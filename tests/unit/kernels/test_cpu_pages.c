#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "kernels/cpu/arena.h"

enum {
    THREADS = 3,
    PIECES = 5,
    PIECE_BYTES = 3 << 19,
};

static bool is_present(char *byte) {
    unsigned char state;
    assert_int_equal(mincore(byte - (uintptr_t)byte % (size_t)getpagesize(), 1, &state), 0);
    return state & 1;
}

static void take_pieces(char **pieces, struct arena *arena) {
    struct error error;
    struct threads *threads = threads_new(THREADS, &error);
    for (int i = 0; i < PIECES; i++) {
        pieces[i] = arena_take(arena, PIECE_BYTES, &error);
        pages_fill(&arena->pages, threads, pieces[i], PIECE_BYTES, arena->spare_bytes);
    }
    threads_free(threads);
}

static void test_a_fill_takes_its_pages_and_few_more(void **state) {
    (void)state;
    if (madvise(NULL, 0, MADV_POPULATE_WRITE) != 0) {
        skip();
    }
    struct arena arena = {0};
    char *pieces[PIECES];
    take_pieces(pieces, &arena);
    for (int i = 0; i < PIECES; i++) {
        assert_true(is_present(pieces[i]) && is_present(pieces[i] + PIECE_BYTES - 1));
    }
    assert_false(is_present(arena.spare + THREADS * HUGE_PAGE_BYTES));
    arena_free(&arena);
}

static void test_small_pages_keep_their_contents_when_they_move(void **state) {
    (void)state;
    struct arena arena = {.pages.choice = PAGES_SMALL_WHILE_QUICK};
    char *pieces[PIECES];
    take_pieces(pieces, &arena);
    for (int i = 0; i < PIECES; i++) {
        memset(pieces[i], i + 1, PIECE_BYTES);
    }
    pages_settle(&arena.pages);
    assert_true(arena.pages.has_mover);
    pthread_join(arena.pages.mover, NULL);
    arena.pages.has_mover = false;
    for (int i = 0; i < PIECES; i++) {
        assert_int_equal(pieces[i][0], i + 1);
        assert_memory_equal(pieces[i], pieces[i] + 1, PIECE_BYTES - 1);
    }
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_fill_takes_its_pages_and_few_more),
        cmocka_unit_test(test_small_pages_keep_their_contents_when_they_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
