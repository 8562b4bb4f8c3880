#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "engine/stop_strings.h"

enum {
    MAX_STRINGS = 3
};

struct search {
    struct buffer texts[MAX_STRINGS];
    struct stopping stopping;
    struct stop_strings strings;
    struct stop_search search;
    struct buffer out;
};

/* `texts` ends at NULL. */
static void search_start(struct search *search, const char *const *texts, bool include_string) {
    *search = (struct search){.stopping = {.strings = search->texts, .include_string = include_string}};
    for (; *texts; texts++) {
        buffer_append_text(&search->texts[search->stopping.string_count++], *texts);
    }
    stop_strings_init(&search->strings, &search->stopping, 0, search->stopping.string_count);
    stop_search_init(&search->search, &search->strings);
}

static void search_end(struct search *search) {
    stop_search_free(&search->search);
    stop_strings_free(&search->strings);
    for (int i = 0; i < MAX_STRINGS; i++) {
        buffer_free(&search->texts[i]);
    }
    buffer_free(&search->out);
}

/* The string that matched, or "". */
static const char *feed(struct search *search, const char *text, bool armed) {
    struct buffer piece = {.data = (char *)text, .length = strlen(text)};
    const struct buffer *match = stop_search_feed(&search->search, &search->out, &piece, armed);
    return match ? match->data : "";
}

static void test_the_match_that_ends_first_wins_in_either_order(void **state) {
    (void)state;
    static const struct {
        const char *strings[3];
        const char *match;
        const char *text;
    } cases[] = {
        {{"ter", "at"}, "at", "w"},    {{"at", "ter"}, "at", "w"},    {{"water", "t"}, "t", "wa"},
        {{"er", "ater"}, "ater", "w"}, {{"ater", "er"}, "ater", "w"}, {{"water"}, "water", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct search search;
        search_start(&search, cases[i].strings, false);
        assert_string_equal(feed(&search, "water", true), cases[i].match);
        assert_string_equal(buffer_text(&search.out), cases[i].text);
        search_end(&search);
    }
}

static void test_held_text_is_released_when_it_turns_out_no_match_or_the_text_ends(void **state) {
    (void)state;
    struct search search;
    search_start(&search, (const char *[]){"END", NULL}, false);
    feed(&search, "Go E", true);
    assert_string_equal(search.out.data, "Go ");
    feed(&search, "ast, EN", true);
    assert_string_equal(search.out.data, "Go East, ");
    stop_search_finish(&search.search, &search.out);
    assert_string_equal(search.out.data, "Go East, EN");
    search_end(&search);
}

static void test_characters_that_share_a_first_byte_are_not_split(void **state) {
    (void)state;
    struct search search;
    search_start(&search, (const char *[]){"éé", NULL}, false);
    feed(&search, "aé", true);
    assert_string_equal(search.out.data, "a");
    feed(&search, "è", true);
    assert_string_equal(search.out.data, "aéè");
    search_end(&search);
}

static void test_a_long_string_that_keeps_almost_matching_is_found_in_the_end(void **state) {
    (void)state;
    enum {
        LENGTH = UINT16_MAX - 1 /* and one more byte makes the longest that a job may have */
    };
    struct buffer string = {0};
    memset(buffer_extend(&string, LENGTH), 'a', LENGTH);
    buffer_append_text(&string, "b");
    struct search search;
    search_start(&search, (const char *[]){string.data, NULL}, false);
    for (int i = 0; i < 3 * LENGTH; i++) {
        feed(&search, "a", true);
    }
    assert_string_equal(feed(&search, "b", true), string.data);
    assert_int_equal(search.out.length, 2 * LENGTH);
    search_end(&search);
    buffer_free(&string);
}

static void random_text(char *text, int length, unsigned *seed) {
    for (int i = 0; i < length; i++) {
        text[i] = "aab"[rand_r(seed) % 3];
    }
    text[length] = '\0';
}

/* The most bytes that end `text` and are one of the strings; or unless `whole`, begin one and are not all of
 * it. */
static size_t longest_ending(const struct stopping *stopping, const char *text, size_t length, bool whole) {
    size_t longest = 0;
    for (size_t i = 0; i < stopping->string_count; i++) {
        const struct buffer *string = &stopping->strings[i];
        for (size_t size = 1; size <= MIN(length, string->length); size++) {
            if ((size == string->length) == whole && memcmp(text + length - size, string->data, size) == 0) {
                longest = MAX(longest, size);
            }
        }
    }
    return longest;
}

/* Feeds random pieces, and after each compares with a plain search of the whole text. Returns whether it
 * matched. */
static bool compare_with_plain_search(struct search *search, unsigned *seed) {
    char text[64];
    size_t length = 0;
    size_t match_length = 0;
    int unarmed_pieces = rand_r(seed) % 5;
    for (int i = 0; i < 10 && match_length == 0; i++) {
        bool armed = i >= unarmed_pieces;
        random_text(text + length, rand_r(seed) % 5, seed);
        const char *match = feed(search, text + length, armed);
        while (text[length] && match_length == 0) {
            length++;
            match_length = armed ? longest_ending(&search->stopping, text, length, true) : 0;
        }
        size_t kept_back =
            match_length ? match_length : longest_ending(&search->stopping, text, length, false);
        assert_int_equal(strlen(match), match_length);
        assert_int_equal(search->out.length, length - (search->stopping.include_string ? 0 : kept_back));
        assert_memory_equal(buffer_text(&search->out), text, search->out.length);
    }
    return match_length > 0;
}

static void test_random_texts_agree_with_a_plain_search(void **state) {
    (void)state;
    enum {
        ROUNDS = 20000
    };
    unsigned seed = 1;
    int matches = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char storage[MAX_STRINGS][9];
        const char *strings[MAX_STRINGS + 1] = {0};
        for (int i = 0; i < round % (MAX_STRINGS + 1); i++) {
            random_text(storage[i], 1 + rand_r(&seed) % 8, &seed);
            strings[i] = storage[i];
        }
        struct search search;
        search_start(&search, strings, round % 5 == 0);
        matches += compare_with_plain_search(&search, &seed);
        search_end(&search);
    }
    assert_in_range(matches, ROUNDS / 4, ROUNDS * 3 / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_match_that_ends_first_wins_in_either_order),
        cmocka_unit_test(test_held_text_is_released_when_it_turns_out_no_match_or_the_text_ends),
        cmocka_unit_test(test_characters_that_share_a_first_byte_are_not_split),
        cmocka_unit_test(test_a_long_string_that_keeps_almost_matching_is_found_in_the_end),
        cmocka_unit_test(test_random_texts_agree_with_a_plain_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
