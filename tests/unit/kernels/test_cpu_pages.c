#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "kernels/cpu/arena.h"
#include "kernels/cpu/weight_pack.h"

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

static void check_touching(bool starts_small) {
    struct error error;
    struct threads *threads = threads_new(THREADS, &error);
    struct arena arena = {.starts_small = starts_small};
    for (int i = 0; i < PIECES; i++) {
        char *piece = arena_take(&arena, PIECE_BYTES, &error);
        arena_touch(&arena, threads, piece, PIECE_BYTES);
        assert_true(is_present(piece) && is_present(piece + PIECE_BYTES - 1));
    }
    arena.spare[-1] = 1;
    arena_use_huge_pages(&arena);
    assert_int_equal(arena.spare[-1], 1);
    assert_false(is_present(arena.spare + THREADS * HUGE_PAGE_BYTES));
    arena_free(&arena);
    threads_free(threads);
}

static void a_touch_takes_its_pages_and_few_more_with_or_without_huge_pages(void **state) {
    (void)state;
    if (madvise(NULL, 0, MADV_POPULATE_WRITE) != 0) {
        skip();
    }
    check_touching(false);
    check_touching(true);
}

static void a_borrowed_matrix_takes_memory_as_it_is_packed_and_reads_the_same_throughout(void **state) {
    (void)state;
    enum {
        ROWS = 5003,
        COLUMNS = 520
    };
    uint16_t *elements = memory_new((size_t)ROWS * COLUMNS, sizeof *elements);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        elements[i] = i % 32003;
    }
    struct error error;
    struct threads *threads = threads_new(1, &error);
    struct weight_packer packer = {isa_find(NULL, &error), threads};
    struct arena panel_arena = {0};
    const struct tensor tensor = {elements, DTYPE_BF16, ROWS, COLUMNS, COLUMNS};
    struct weight *matrix = weight_map(&packer, &panel_arena, WEIGHT_MATRIX, &tensor, 1, &error);
    char *last_panel = matrix_panel(matrix, matrix->panel_count - 1);
    assert_false(is_present(matrix->panels));
    int rounds = 0;
    for (bool packed = false; !packed; rounds++) {
        assert_false(is_present(last_panel));
        packed = weight_pack_more(matrix, &panel_arena, threads);
        for (int i = 0; i < ROWS * COLUMNS; i += 97) {
            assert_true(matrix_element(matrix, i / COLUMNS, i % COLUMNS) == math_from_bf16(elements[i]));
        }
    }
    assert_int_equal(rounds, 3);
    arena_free(&packer.arena);
    arena_free(&panel_arena);
    threads_free(threads);
    free(elements);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_touch_takes_its_pages_and_few_more_with_or_without_huge_pages),
        cmocka_unit_test(a_borrowed_matrix_takes_memory_as_it_is_packed_and_reads_the_same_throughout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
