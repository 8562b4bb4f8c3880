/* Matching without regard to case. Engines agree on a letter and its partner, and differ on the few letters
 * that have a third form, such as the Kelvin sign. */
#include <utf8proc.h>

#include "base/memory.h"
#include "grammar/regex_tree.h"

enum {
    LAST_CASED = 0x1E943,
    MOST_FOLDS = 2048
};

/* A character, and the lower case letter that it counts as. */
struct regex_fold {
    int32_t character;
    int32_t lower;
    bool is_agreed;
};

static void list_folds(struct regex_parser *parser) {
    parser->folds = compilation_new(parser->compilation, MOST_FOLDS, sizeof *parser->folds);
    bool goes_on = compilation_spend(parser->compilation, LAST_CASED);
    for (int32_t character = 'A'; goes_on && character <= LAST_CASED && parser->fold_count < MOST_FOLDS;
         character++) {
        int32_t lower = utf8proc_tolower(utf8proc_toupper(character));
        if (lower != character) {
            parser->folds[parser->fold_count++] =
                (struct regex_fold){character, lower, utf8proc_toupper(lower) == character};
        }
    }
}

static struct charset with(struct compilation *compilation, struct charset set, int32_t character) {
    return charset_has(set, character)
               ? set
               : charset_union(compilation, set, charset_range(compilation, character, character));
}

static struct charset with_other_cases(struct regex_parser *parser, struct charset set, bool only_agreed) {
    struct compilation *compilation = parser->compilation;
    for (int pass = 0; pass < 2 && compilation_spend(compilation, parser->fold_count * set.count / 4);
         pass++) {
        for (const struct regex_fold *fold = parser->folds; fold < parser->folds + parser->fold_count;
             fold++) {
            if ((fold->is_agreed || !only_agreed) &&
                charset_has(set, pass == 0 ? fold->character : fold->lower)) {
                set = with(compilation, set, pass == 0 ? fold->lower : fold->character);
            }
        }
    }
    return set;
}

struct char_class regex_ignore_case(struct regex_parser *parser, struct char_class class) {
    if (!parser->folds) {
        list_folds(parser);
    }
    return (struct char_class){with_other_cases(parser, class.sure, true),
                               with_other_cases(parser, class.possible, false)};
}
