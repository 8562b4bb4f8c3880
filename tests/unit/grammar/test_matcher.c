#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "base/memory.h"
#include "grammar/compiled_grammar.h"
#include "tests/support/byte_tokenizer.h"

enum {
    LOGIT_COUNT = 300,
    WORD_COUNT = (LOGIT_COUNT + 31) / 32
};

static struct grammar_cache *cache;
static struct error error;

/* In `text`, ' stands for ". NULL if it is refused, or is not JSON. */
static struct grammar *compile(const char *text) {
    char *json = memory_copy_text(text);
    for (char *quote = json; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    json_t *source = json_loads(json, JSON_ALLOW_NUL, NULL);
    error = (struct error){0};
    struct grammar *grammar = source ? grammar_compile(cache, source, &error) : NULL;
    json_decref(source);
    free(json);
    return grammar;
}

static struct grammar_matcher *start(const char *text) {
    struct grammar *grammar = compile(text);
    assert_string_equal(error.message, "");
    assert_non_null(grammar);
    struct grammar_matcher *matcher = grammar_matcher_new(grammar);
    grammar_release(grammar);
    return matcher;
}

static bool accept_text(struct grammar_matcher *matcher, const char *text) {
    while (*text && grammar_matcher_accept(matcher, *text == '\'' ? '"' : (uint8_t)*text)) {
        text++;
    }
    return !*text;
}

static bool allows(struct grammar_matcher *matcher, int32_t token) {
    uint32_t allowed[WORD_COUNT];
    grammar_matcher_fill(matcher, allowed);
    return allowed[token / 32] >> token % 32 & 1;
}

static void tool_calls_compose_from_tokens_texts_and_schemas(void **state) {
    (void)state;
    struct grammar_matcher *matcher = start(
        "{'repeat': {'sequence': [{'token': 257}, {'any_of': [{'text': 'ab'}, {'choice': ['c', 'cd']}]},"
        "{'schema': {'type': 'object'}}, {'space': true}, {'text': ';'}]}, 'min': 1, 'max': 2}");
    assert_false(grammar_matcher_may_end(matcher));
    assert_false(accept_text(matcher, "["));
    assert_true(allows(matcher, BYTE_TOKENIZER_SPECIAL));
    assert_true(grammar_matcher_accept(matcher, BYTE_TOKENIZER_SPECIAL));
    assert_true(grammar_matcher_accept(matcher, BYTE_TOKENIZER_WORD));
    assert_true(accept_text(matcher, " {'a': '"));
    assert_false(allows(matcher, BYTE_TOKENIZER_SPECIAL));
    assert_true(accept_text(matcher, "[CALL]'}\n;"));
    assert_true(grammar_matcher_may_end(matcher));
    assert_false(grammar_matcher_must_end(matcher));
    assert_true(grammar_matcher_accept(matcher, BYTE_TOKENIZER_SPECIAL));
    assert_true(accept_text(matcher, "cd{};"));
    assert_true(grammar_matcher_must_end(matcher));
    grammar_matcher_free(matcher);
}

static void a_refused_token_changes_nothing(void **state) {
    (void)state;
    struct grammar_matcher *matcher = start("{'regex': 'ac'}");
    int32_t refused[] = {BYTE_TOKENIZER_WORD, -1, BYTE_TOKENIZER_SIZE, LOGIT_COUNT, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        assert_false(grammar_matcher_accept(matcher, refused[i]));
    }
    assert_true(accept_text(matcher, "ac"));
    assert_true(grammar_matcher_must_end(matcher));
    grammar_matcher_free(matcher);
}

static void whitespace_runs_out_but_spaces_in_a_string_do_not(void **state) {
    (void)state;
    struct grammar_matcher *matcher = start("{'schema': {'type': 'string'}}");
    for (int i = 0; i < 100; i++) {
        assert_true(accept_text(matcher, " "));
    }
    assert_false(allows(matcher, ' '));
    assert_true(accept_text(matcher, "'"));
    for (int i = 0; i < 300; i++) {
        assert_true(accept_text(matcher, " "));
    }
    grammar_matcher_free(matcher);
}

static void a_bare_string_needs_no_new_masks_until_its_limit_is_near(void **state) {
    (void)state;
    static const char source[] =
        "{'notation': {'quote': {'token': 257}, 'bare_key': 'k', 'bare_string': '[ab]*xyz'},"
        "'in': {'arguments': {'properties': {'k': {'type': 'string', 'maxLength': 60}}}}}";
    struct grammar *grammar = compile(source);
    struct grammar_matcher *matcher = start(source);
    assert_true(accept_text(matcher, "{k:"));
    assert_true(grammar_matcher_accept(matcher, BYTE_TOKENIZER_SPECIAL));
    size_t first_bytes = 0;
    for (int room = 60 - (int)strlen("xyz"); room >= 0; room--) {
        assert_int_equal(allows(matcher, 'a'), room >= 1);
        assert_int_equal(allows(matcher, BYTE_TOKENIZER_WORD), room >= 2);
        first_bytes = first_bytes ? first_bytes : grammar->masks.bytes;
        assert_true(room < 10 || grammar->masks.bytes == first_bytes);
        assert_true(accept_text(matcher, room > 0 ? "a" : "xyz"));
    }
    assert_true(grammar->masks.bytes > first_bytes);
    grammar_matcher_free(matcher);
    grammar_release(grammar);
}

static const char *const REFUSALS[][2] = {
    {"{'schema': {'properties': {'a': {'unevaluatedItems': false}}}}",
     "\"unevaluatedItems\" at #/properties/a: cannot be enforced"},
    {"{'schema': {'items': {'uniqueItems': true}}}", "\"uniqueItems\" at #/items: can be enforced only if"},
    {"{'schema': {'uniqueItems': true, 'prefixItems': [{}]}}", "cannot be enforced beside"},
    {"{'schema': {'not': {'uniqueItems': true}}}", "\"not\" at #: cannot be enforced"},
    {"{'schema': {'oneOf': [{'format': 'date'}, {'format': 'time'}]}}", "\"oneOf\" at #: cannot be enforced"},
    {"{'schema': {'multipleOf': 1.0001}}", "\"multipleOf\" at #: it has too many digits"},
    {"{'schema': {'minProperties': 2, 'patternProperties': {'^a$': {}}}}", "\"minProperties\" at #: cannot"},
    {"{'schema': {'contains': {}, 'minContains': 256}}", "\"contains\" at #: an array can count up to"},
    {"{'schema': {'dependentRequired': {'a': {}}}}", "must be an object of arrays of strings"},
    {"{'schema': {'type': 'object', 'allOf': [{'not': {'propertyNames': {'pattern': '^a'}}},"
     "{'not': {'propertyNames': {'pattern': '^([^a]|$)'}}}]}}",
     "several undeclared properties"},
    {"{'schema': {'not': {'$ref': '#'}}}", "leads back to itself"},
    {"{'schema': {'if': {}, 'else': {'$ref': '#'}}}", "leads back to itself"},
    {"{'schema': {'dependencies': {'a': {'$ref': '#'}}}}", "leads back to itself"},
    {"{'schema': {'type': 'array', 'items': {'enum': [1, 2]}, 'uniqueItems': true, 'minItems': 3}}",
     "no answer"},
    {"{'schema': {'$ref': '#/$defs/a', '$defs': {'a': {'type': 'text'}}}}", "\"type\" at #/$defs/a: must be"},
    {"{'schema': {'$ref': '#/$defs/b'}}", "there is nothing at #/$defs/b"},
    {"{'schema': {'$ref': 'other.json'}}", "other.json is not a pointer into this schema"},
    {"{'schema': {'anyOf': [{'$ref': '#'}, {'type': 'null'}]}}", "leads back to itself"},
    {"{'schema': {'items': 3}}", "at #/items: a schema must be"},
    {"{'schema': {'minItems': 1e9}}", "from 0 to 1000000"},
    {"{'schema': {'pattern': '(?<=a)b'}}", "\"pattern\" at #: the regex has a lookbehind"},
    {"{'schema': {'type': 'object', 'properties': {'a': {'$ref': '#'}}, 'required': ['a']}}", "no answer"},
    {"{'schema': {'type': 'integer', 'minimum': 0.1, 'maximum': 0.9}}", "no answer"},
    {"{'schema': {'type': 'string', 'pattern': '^(ab)+$', 'minLength': 3, 'maxLength': 3}}", "no answer"},
    {"{'schema': {'anyOf': [{'format': 'date'}, {'format': 'time'}, {'format': 'uuid'}, {'format': 'uuid1'},"
     "{'format': 'uuid3'}, {'format': 'uuid4'}, {'format': 'uuid5'}, {'format': 'ipv4'}, {'format': 'byte'},"
     "{'format': 'duration'}]}}",
     "\"anyOf\" at #: has too many kinds of string"},
    {"{'regex': '(a)\\\\1'}", "\\1, which is not supported"},
    {"{'regex': 'a(?i)a'}", "flags"},
    {"{'regex': '(?m)a'}", "flags"},
    {"{'regex': '((?=a).)*'}", "lookahead under"},
    {"{'regex': '[b-a]'}", "bad range"},
    {"{'regex': 'a**'}", "nothing to repeat"},
    {"{'regex': 'a{99999999999}'}", "count above 10000"},
    {"{'regex': '(a|b)*a(a|b){40}'}", "too complex"},
    {"{'regex': '(((){9999}){9999}){9999}'}", "too complex"},
    {"{'choice': []}", "at least one string"},
    {"{'token': 300}", "one of the model's tokens"},
};

static void assert_refused(const char *text, const char *complaint) {
    assert_null(compile(text));
    assert_int_equal(error.code, ERROR_INVALID_REQUEST);
    if (!strstr(error.message, complaint)) {
        fail_msg("%.200s: %s", text, error.message);
    }
}

static void refusals_name_their_cause(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(REFUSALS); i++) {
        assert_refused(REFUSALS[i][0], REFUSALS[i][1]);
    }
}

#define FOUR_OF(name)                                                                                        \
    "{'$ref': '#/" name "'}, {'$ref': '#/" name "'}, {'$ref': '#/" name "'}, {'$ref': '#/" name "'}"

static void what_is_too_deep_or_too_long_is_refused(void **state) {
    (void)state;
    static const struct {
        const char *start, *opening, *middle, *closing, *end;
        int count;
        const char *complaint;
    } CASES[] = {
        {"{'regex': '", "(", "a", ")", "'}", 20000, "more than 100 deep"},
        {"{'schema': ", "{'allOf': [", "{}", "]}", "}", 900, "more than 64 deep"},
        {"", "{'repeat': ", "{'text': 'a'}", "}", "", 1000, "more than 32 deep"},
        {"{'schema': {'$ref': '#/e', 'a': {'allOf': [", "true,", "true", "",
         "]}, 'b': {'allOf': [" FOUR_OF("a") "]}, 'c': {'allOf': [" FOUR_OF(
             "b") "]}, 'd': {'allOf': [" FOUR_OF("c") "]}, 'e': {'allOf': [" FOUR_OF("d") "]}}}",
         20000, "too complex"},
        {"{'any_of': [", "{'regex': 'a+'},", "{'regex': 'b'}", "", "]}", 10, "too ambiguous"},
        {"{'text': '", "0123456789", "", "", "'}", 110000, "too long"},
        {"{'schema': {'allOf': [", "{'anyOf': [{'minItems': 1}, {'maxItems': 9}]},", "{}", "", "]}}", 40,
         "too complex"},
        {"{'schema': {'allOf': [",
         "{'if': {'minItems': 1}, 'then': {'maxItems': 9}, 'else': {'anyOf': [{}, {}]}},", "{}", "", "]}}",
         40, "too complex"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        struct buffer text = {0};
        buffer_append_text(&text, CASES[i].start);
        for (int at = -CASES[i].count; at <= CASES[i].count; at++) {
            buffer_append_text(&text, at < 0    ? CASES[i].opening
                                      : at == 0 ? CASES[i].middle
                                                : CASES[i].closing);
        }
        buffer_append_text(&text, CASES[i].end);
        assert_refused(text.data, CASES[i].complaint);
        buffer_free(&text);
    }
}

/* Which branch an array took shows only at its last item. */
static void ambiguous_recursion_loses_no_branch_however_deep(void **state) {
    (void)state;
    struct grammar_matcher *matcher =
        start("{'schema': {'anyOf': [{'type': 'array', 'items': {'$ref': '#'}, 'maxItems': 2},"
              "{'type': 'array', 'items': {'$ref': '#'}, 'maxItems': 3}]}}");
    for (int i = 0; i < 1000; i++) {
        assert_true(accept_text(matcher, "[[], "));
    }
    for (int i = 0; i < 1000; i++) {
        assert_true(accept_text(matcher, i == 0 ? "[], []" : ", []"));
        assert_false(allows(matcher, ','));
        assert_true(accept_text(matcher, "]"));
    }
    assert_true(grammar_matcher_must_end(matcher));
    grammar_matcher_free(matcher);
}

static struct grammar_matcher *start_among_patterns(int count) {
    struct buffer source = {0};
    buffer_append_text(&source, "{'schema': {'anyOf': [false");
    for (int i = 0; i < count; i++) {
        buffer_format(&source, ", {'type': 'array', 'items': {'pattern': '^[a-z%d]+$'}}", i);
    }
    buffer_append_text(&source, "]}}");
    struct grammar_matcher *matcher = start(source.data);
    buffer_free(&source);
    return matcher;
}

static void too_many_readings_overflow_rather_than_lose_a_branch(void **state) {
    (void)state;
    struct grammar_matcher *nine = start_among_patterns(9);
    assert_true(accept_text(nine, "['88']") && grammar_matcher_must_end(nine));
    struct grammar_matcher *ten = start_among_patterns(10);
    assert_true(accept_text(ten, "[") && allows(ten, '"'));
    assert_false(grammar_matcher_has_overflowed(ten));
    assert_true(accept_text(ten, "'") && grammar_matcher_has_overflowed(ten));
    assert_false(allows(ten, '0') || grammar_matcher_may_end(ten) || grammar_matcher_must_end(ten));
    grammar_matcher_free(nine);
    grammar_matcher_free(ten);
}

static void matchers_keep_their_places_when_their_grammar_forgets(void **state) {
    (void)state;
    const char *source = "{'schema': {'items': {'items': {'minLength': 2, 'maxLength': 400000}}}}";
    struct grammar *grammar = compile(source);
    struct grammar_matcher *unused = start(source);
    struct grammar_matcher *waiting = start(source);
    struct grammar_matcher *busy = start(source);
    assert_true(accept_text(waiting, "[['\xC3"));
    assert_true(accept_text(busy, "[['"));
    for (int i = 0; i < 200000; i++) {
        assert_true(grammar_matcher_accept(busy, BYTE_TOKENIZER_WORD));
    }
    assert_true(grammar->kept_bytes > 0);
    assert_false(allows(busy, 'a'));
    assert_false(accept_text(waiting, "\xA9'"));
    assert_true(accept_text(waiting, "a'"));
    assert_true(accept_text(busy, "'"));
    assert_true(accept_text(unused, "[["));
    struct grammar_matcher *matchers[] = {unused, waiting, busy};
    for (size_t i = 0; i < COUNT_OF(matchers); i++) {
        assert_true(accept_text(matchers[i], "]]") && grammar_matcher_must_end(matchers[i]));
        grammar_matcher_free(matchers[i]);
    }
    grammar_release(grammar);
}

/* Here the others' share is only pretended. */
static void a_grammar_clears_its_memo_early_when_all_memos_are_too_large(void **state) {
    (void)state;
    const char *source = "{'schema': {'anyOf': [{'prefixItems': [{'maxLength': 99999}, {'const': 1}]},"
                         "{'prefixItems': [{'maxLength': 99999}, {'const': 2}]}]}}";
    struct grammar *grammar = compile(source);
    size_t before = atomic_fetch_add(grammar->all_memo_bytes, MAX_ALL_MEMO_BYTES);
    struct grammar_matcher *matchers[] = {start(source), start(source)};
    assert_true(accept_text(matchers[0], "['") && accept_text(matchers[1], "['"));
    for (int i = 0; i < 5000; i++) {
        assert_true(accept_text(matchers[0], "a"));
        assert_true(grammar->memo_bytes <= MAX_CROWDED_BYTES + grammar->kept_bytes);
    }
    assert_true(grammar->kept_bytes > 0);
    assert_true(accept_text(matchers[0], "', 1]") && accept_text(matchers[1], "', 2]"));
    atomic_fetch_sub(grammar->all_memo_bytes, MAX_ALL_MEMO_BYTES);
    assert_int_equal(*grammar->all_memo_bytes, before + grammar->memo_bytes);
    grammar_matcher_free(matchers[0]);
    grammar_matcher_free(matchers[1]);
    grammar_release(grammar);
}

static void walk_without_dead_ends(struct grammar *grammar, unsigned short *random) {
    struct grammar_matcher *matcher = grammar_matcher_new(grammar);
    uint32_t allowed[WORD_COUNT];
    for (int step = 0; step < 30 && !grammar_matcher_must_end(matcher); step++) {
        assert_true(grammar_matcher_fill(matcher, allowed));
        int32_t token = nrand48(random) % LOGIT_COUNT;
        while (!(allowed[token / 32] >> token % 32 & 1)) {
            token = (token + 1) % LOGIT_COUNT;
        }
        assert_true(grammar_matcher_accept(matcher, token));
    }
    grammar_matcher_free(matcher);
}

static void a_negation_of_itself_keeps_no_part_of_the_schema(void **state) {
    (void)state;
    json_t *kept = json_integer(5);
    json_t *source = json_pack("{s:{s:{s:O, s:[{s:s}, {s:s}]}}}", "schema", "not", "minimum", kept,
                               "prefixItems", "$ref", "#/not", "$ref", "#/not");
    struct grammar *grammar = grammar_compile(cache, source, &error);
    assert_non_null(grammar);
    grammar_release(grammar);
    json_decref(source);
    assert_int_equal(kept->refcount, 1);
    json_decref(kept);
}

static void damaged_sources_are_refused_or_work(void **state) {
    (void)state;
    static const char *const SOURCES[] = {
        "{'regex': '^(?=a|.é)(?<n>[^a-c\\\\s]{1,3}|\\\\u00e9+?|\\\\x41\\\\u{1F6A4})*(?!b).$'}",
        "{'schema': {'type': 'string', 'pattern': '^[\\\\w\\\\u0000-\\\\u0020]+🚤?(ab|\\\\.)$', 'minLength': "
        "3}}",
        "{'schema': {'prefixItems': [{'$ref': '#/items'}], 'items': {'minimum': -1.5, 'exclusiveMaximum': "
        "2e10},"
        "'enum': [[1], [2, {'a': 3}], 'x', 0.5]}}",
        "{'schema': {'type': 'object', 'patternProperties': {'^a+$': {'$ref': '#'}}, 'required': ['aa']}}",
        "{'schema': {'if': {'required': ['a']}, 'then': {'minProperties': 3}, 'dependencies': {'b': ['a']},"
        "'not': {'items': {'multipleOf': 0.2}, 'additionalProperties': {'enum': [1, 'a', [2]]}}}}",
        "{'schema': {'type': 'array', 'uniqueItems': true, 'minItems': 2, 'items': {'type': 'string', "
        "'pattern': '(?i)^[aé]{0,2}$'}}}",
    };
    static const char DAMAGE[] = "()[]{}|*+?^$.,-\\0129aeu#/~%";
    unsigned short random[3] = {1, 2, 3};
    int compiled = 0;
    for (int i = 0; i < 2000; i++) {
        char *text = memory_copy_text(SOURCES[i % COUNT_OF(SOURCES)]);
        for (int edit = 0; edit < 2; edit++) {
            text[nrand48(random) % strlen(text)] = DAMAGE[nrand48(random) % strlen(DAMAGE)];
        }
        struct grammar *grammar = compile(text);
        if (grammar) {
            walk_without_dead_ends(grammar, random);
            compiled++;
        }
        grammar_release(grammar);
        free(text);
    }
    assert_true(compiled > 200);
}

int main(void) {
    struct tokenizer *tokenizer = byte_tokenizer_new();
    cache = grammar_cache_new(tokenizer, LOGIT_COUNT);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tool_calls_compose_from_tokens_texts_and_schemas),
        cmocka_unit_test(a_refused_token_changes_nothing),
        cmocka_unit_test(whitespace_runs_out_but_spaces_in_a_string_do_not),
        cmocka_unit_test(a_bare_string_needs_no_new_masks_until_its_limit_is_near),
        cmocka_unit_test(refusals_name_their_cause),
        cmocka_unit_test(what_is_too_deep_or_too_long_is_refused),
        cmocka_unit_test(ambiguous_recursion_loses_no_branch_however_deep),
        cmocka_unit_test(too_many_readings_overflow_rather_than_lose_a_branch),
        cmocka_unit_test(matchers_keep_their_places_when_their_grammar_forgets),
        cmocka_unit_test(a_grammar_clears_its_memo_early_when_all_memos_are_too_large),
        cmocka_unit_test(a_negation_of_itself_keeps_no_part_of_the_schema),
        cmocka_unit_test(damaged_sources_are_refused_or_work),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    grammar_cache_free(cache);
    tokenizer_free(tokenizer);
    return failures;
}
