/* Matching without regard to case. Engines agree on a letter and its partner, and differ on the few letters
 * that have a third form, such as the Kelvin sign. */
#include <pthread.h>
#include <utf8proc.h>

#include "grammar/regex_tree.h"

enum {
    LAST_CASED = 0x1E943,
    MOST_FOLDS = 2048
};

/* A character, and the lower case letter that it counts as. */
struct fold {
    int32_t character;
    int32_t lower;
    bool is_agreed;
};

/* The first three have no capital of their own, so only some engines pair them. */
static struct fold folds[MOST_FOLDS] = {{0x1FD3, 0x390}, {0x1FE3, 0x3B0}, {0xFB05, 0xFB06}};
static size_t fold_count = 3;

static void list_folds(void) {
    for (int32_t character = 'A'; character <= LAST_CASED && fold_count < MOST_FOLDS; character++) {
        int32_t lower = utf8proc_tolower(utf8proc_toupper(character));
        if (lower != character) {
            folds[fold_count++] = (struct fold){character, lower, utf8proc_toupper(lower) == character};
        }
    }
}

static struct charset with(struct compilation *compilation, struct charset set, int32_t character) {
    return charset_has(set, character)
               ? set
               : charset_union(compilation, set, charset_range(compilation, character, character));
}

static struct charset with_other_cases(struct compilation *compilation, struct charset set,
                                       bool only_agreed) {
    for (int pass = 0; pass < 2 && compilation_spend(compilation, fold_count * set.count / 4); pass++) {
        for (const struct fold *fold = folds; fold < folds + fold_count; fold++) {
            if ((fold->is_agreed || !only_agreed) &&
                charset_has(set, pass == 0 ? fold->character : fold->lower)) {
                set = with(compilation, set, pass == 0 ? fold->lower : fold->character);
            }
        }
    }
    return set;
}

struct char_class regex_ignore_case(struct compilation *compilation, struct char_class class) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_folds);
    return (struct char_class){with_other_cases(compilation, class.sure, true),
                               with_other_cases(compilation, class.possible, false)};
}
