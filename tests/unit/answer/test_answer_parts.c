/* Reasoning and calls are found alike, wherever the text is cut into pieces. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "answer/answer_parts.h"
#include "answer/call_forms.h"
#include "base/memory.h"
#include "base/text.h"
#include "records/record.h"
#include "tests/support/job_text.h"

#define HERMES(call) "<tool_call>\n" call "\n</tool_call>"
#define CALL_F "{'name': 'f', 'arguments': {'a': 1}}"
#define CALL_G "{'name': 'g', 'arguments': {}}"
#define DEEPSEEK(calls) "<｜tool▁calls▁begin｜>" calls "<｜tool▁calls▁end｜>"
#define V3(name, json)                                                                                       \
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" name "\n```json\n" json "\n```<｜tool▁call▁end｜>"
#define V3_1(name, json) "<｜tool▁call▁begin｜>" name "<｜tool▁sep｜>" json "<｜tool▁call▁end｜>"

/* In both, ' stands for ". What is expected is "reasoning|text|name(arguments)...|finish"; NULL says that all
 * is text. */
struct example {
    const char *written;
    const char *expected;
};

static void feed(struct answer_parts *parts, struct delta *whole, const char *text, size_t length,
                 bool last) {
    struct output output = {
        .finish = last ? FINISH_STOP : FINISH_NONE, .top_count = NO_LOGPROBS, .stop_token = -1};
    if (whole->finish != FINISH_NONE) {
        return;
    }
    answer_parts_feed(parts, &output, &(struct buffer){(char *)text, length}, false);
    assert_true(text_is_valid(output.text, output.text_length));
    delta_add(whole, &output, NULL);
}

static size_t character_end(const char *text, size_t at) {
    while ((text[at] & 0xC0) == 0x80) {
        at++;
    }
    return at;
}

/* The first piece has about `first` bytes, and each later one `step`. */
static struct delta parse(const struct constraints *constraints, const char *text, size_t first,
                          size_t step) {
    struct answer_parts parts;
    struct delta whole = {0};
    answer_parts_init(&parts, constraints, 0);
    size_t length = strlen(text);
    for (size_t at = 0, size = first; at < length; size = step) {
        size_t end = character_end(text, MIN(at + size, length));
        feed(&parts, &whole, text + at, end - at, false);
        at = end;
    }
    feed(&parts, &whole, "", 0, true);
    answer_parts_free(&parts);
    return whole;
}

/* Frees the delta. */
static char *describe(struct delta whole) {
    struct buffer out = {0};
    buffer_format(&out, "%s|%s|", buffer_text(&whole.reasoning), buffer_text(&whole.text));
    for (size_t i = 0; i < whole.calls.count; i++) {
        const struct tool_call *call = &whole.calls.items[i];
        assert_int_equal(call->index, i);
        assert_int_equal(strlen(call->id), CALL_ID_LENGTH);
        assert_true(i == 0 || strcmp(call->id, call[-1].id) != 0);
        buffer_format(&out, "%s(%s)", call->name.data, buffer_text(&call->arguments));
    }
    buffer_format(&out, "|%s", finish_reason_name(whole.finish));
    delta_free(&whole);
    return out.data;
}

static void assert_parsed(const char *expected, struct delta whole) {
    char *actual = describe(whole);
    assert_string_equal(actual, expected);
    free(actual);
}

static void check(struct constraints constraints, const struct example *examples, size_t count) {
    map_put(&constraints.tool_names, "f", 1, &constraints);
    map_put(&constraints.tool_names, "g", 1, &constraints);
    for (size_t i = 0; i < count; i++) {
        char *text = job_text(examples[i].written);
        char *expected =
            examples[i].expected ? job_text(examples[i].expected) : memory_format("|%s||stop", text);
        for (size_t first = 0; first <= strlen(text); first++) {
            assert_parsed(expected, parse(&constraints, text, first, 1));
            assert_parsed(expected, parse(&constraints, text, first, strlen(text)));
        }
        free(text);
        free(expected);
    }
    map_free(&constraints.tool_names, NULL);
}

static struct constraints with_form(enum call_form_id form) {
    return (struct constraints){.thinking = THINKING_POSSIBLE, .form = &CALL_FORMS[form]};
}

static void reasoning_is_what_the_answer_opens_with(void **state) {
    (void)state;
    static const struct example possible[] = {
        {"<think>\né < 1\n</think>\n\nYes\n", "é < 1\n|Yes\n||stop"},
        {" \n<think></think> a</think>", "| a</think>||stop"},
        {"<think><</</think<</think>b", "<</</think<|b||stop"},
        {"<think>cut </thi", "cut </thi|||stop"},
        {"a<think>b</think>"},
        {"  <thin"},
        {"<thinker>"},
        {"                                        <think>a"},
    };
    static const struct example opened[] = {{"\na</think>\nb", "a|b||stop"}, {"a", "a|||stop"}};
    static const struct example none[] = {{"<think>a</think>b"}};
    check((struct constraints){THINKING_POSSIBLE}, possible, COUNT_OF(possible));
    check((struct constraints){THINKING_OPENED}, opened, COUNT_OF(opened));
    check((struct constraints){THINKING_NONE}, none, COUNT_OF(none));
}

static void hermes_calls_are_parsed(void **state) {
    (void)state;
    static const struct example examples[] = {
        {"\n" HERMES(CALL_F) "\n" HERMES(CALL_G) "\n", "||f({'a': 1})g({})|tool_calls"},
        {"a <b> " HERMES(CALL_F) " c " HERMES(CALL_G), "|a <b>  c |f({'a': 1})g({})|tool_calls"},
        {"<think>" HERMES(CALL_G) "</think>\n\n<tool_call>" CALL_F "</tool_call>",
         HERMES(CALL_G) "||f({'a': 1})|tool_calls"},
        {HERMES("{'name':'f','arguments':{'é':['}\\'</tool_call>\\\\',{}]}}"),
         "||f({'é':['}\\'</tool_call>\\\\',{}]})|tool_calls"},
        {HERMES("{'arguments': {'a': [1, 2]}, 'extra': [{}], 'name': 'f'}"), "||f({'a': [1, 2]})|tool_calls"},
        {HERMES("{'name': 'f', 'arguments': '{\\'a\\': 1}'}"), "||f({'a': 1})|tool_calls"},
        {HERMES("{'name': 'f'}"), "||f({})|tool_calls"},
        {"<<tool_call><tool_call>" CALL_G, "|<<tool_call>|g({})|tool_calls"},
    };
    check(with_form(FORM_HERMES), examples, COUNT_OF(examples));
}

static void malformed_and_cut_calls_lose_no_text(void **state) {
    (void)state;
    static const struct example examples[] = {
        {" \n"},
        {"a <tool_ca"},
        {"<tool_call>\n{'name': 'f', 'argu"},
        {HERMES("f(a=1)")},
        {HERMES("{'name': 'h', 'arguments': {}}")},
        {"<tool_call>" CALL_G "\n" HERMES(CALL_F), "||g({})f({'a': 1})|tool_calls"},
        {HERMES("{name: 'f'}")},
        {HERMES("{'name': 1, 'arguments': {}}")},
        {HERMES("{'name': 'a b', 'arguments': {}}")},
        {HERMES("{'name': 'f', 'arguments': [1]}")},
        {HERMES("{'arguments': {}}")},
        {"<tool_call>{'name': 'f', 'arguments': {'a': 'b", "||f({'a': 'b)|stop"},
        {"<tool_call>" CALL_G "</tool_", "|</tool_|g({})|tool_calls"},
        {"<tool_call>" CALL_G " and", "| and|g({})|tool_calls"},
        {HERMES("{'name': 'f', 'arguments': {}"), "||f({})|tool_calls"},
        {HERMES("{'name': 'f', 'arguments': {'a': {"), "||f({'a': {\n)|tool_calls"},
        {HERMES(CALL_G) "<tool_call>{oops}", "|<tool_call>{oops}|g({})|tool_calls"},
        {"<tool_call>{'name': 'f', 'arguments': {}, 'arguments': {'a': 1}}",
         "|, 'arguments': {'a': 1}}|f({})|tool_calls"},
    };
    check(with_form(FORM_HERMES), examples, COUNT_OF(examples));
}

static void a_llama_call_is_told_from_other_json(void **state) {
    (void)state;
    static const struct example examples[] = {
        {"{'name': 'f', 'parameters': {'a': 1}}", "||f({'a': 1})|tool_calls"},
        {" {'type': 'function', 'name': 'f', 'parameters': {}}; " CALL_F, "||f({})f({'a': 1})|tool_calls"},
        {"So <|python_tag|>{'name': 'g', 'parameters': {}}", "|So |g({})|tool_calls"},
        {"{'name': 'h', 'parameters': {}}"},
        {"<|python_tag|>{'name': 'h', 'parameters': {}}"},
        {"{'name': 'f', 'age': 3}"},
        {"{'name': 'f'}"},
        {"Write " CALL_F},
        {"<|python_tag|>print(1)"},
    };
    check(with_form(FORM_LLAMA_3), examples, COUNT_OF(examples));
}

static void mistral_calls_are_parsed(void **state) {
    (void)state;
    static const struct example listed[] = {
        {"[TOOL_CALLS] [" CALL_F ", {'name': 'g', 'arguments': {}, 'id': 'abcdefghi'}]",
         "||f({'a': 1})g({})|tool_calls"},
        {"[1] [TOOL_CALLS][" CALL_G "] b", "|[1]  b|g({})|tool_calls"},
        {"[TOOL_CALLS] none"},
    };
    static const struct example named[] = {
        {"[TOOL_CALLS]f[ARGS]{'a': 1}[TOOL_CALLS]g[CALL_ID]abcdefghi[ARGS]{}",
         "||f({'a': 1})g({})|tool_calls"},
        {"a[TOOL_CALLS]g{}", "|a|g({})|tool_calls"},
        {"[TOOL_CALLS]f[ARGS]and {}"},
        {"[TOOL_CALLS][ARGS]{}"},
        {"[TOOL_CALLS]h[ARGS]{}"},
    };
    check(with_form(FORM_MISTRAL_LIST), listed, COUNT_OF(listed));
    check(with_form(FORM_MISTRAL_ARGS), named, COUNT_OF(named));
}

static void deepseek_calls_are_parsed(void **state) {
    (void)state;
    static const struct example older[] = {
        {"a" DEEPSEEK(V3("f", "{'a': '```'}") "\n" V3("g", "{}")), "|a|f({'a': '```'})g({})|tool_calls"},
        {"<｜tool▁calls▂"},
        {DEEPSEEK(V3_1("f", "{}"))},
    };
    static const struct example newer[] = {
        {DEEPSEEK(V3_1("f", "{'a': 1}") V3_1("g", "{}")), "||f({'a': 1})g({})|tool_calls"},
        {DEEPSEEK(V3("f", "{}"))},
    };
    check(with_form(FORM_DEEPSEEK_V3), older, COUNT_OF(older));
    check(with_form(FORM_DEEPSEEK_V3_1), newer, COUNT_OF(newer));
}

static void constraints_can_allow_one_call_or_none_in_text(void **state) {
    (void)state;
    struct constraints constraints = with_form(FORM_HERMES);
    constraints.one_call = true;
    check(constraints, &(struct example){HERMES(CALL_G) HERMES(CALL_F), "||g({})|tool_calls"}, 1);
    check(constraints, &(struct example){"<tool_call>" CALL_G HERMES(CALL_F), "||g({})|tool_calls"}, 1);
    constraints.calls_or_text = true;
    check(constraints, &(struct example){"['<tool_call>" CALL_G "']"}, 1);
}

static void what_is_held_back_is_bounded(void **state) {
    (void)state;
    struct constraints constraints = with_form(FORM_HERMES);
    struct buffer text = {0};
    buffer_append_text(&text, "<tool_call>{\"arguments\": {\"a\": \"");
    job_text_repeat(&text, "a", MAX_CALL_HELD_BYTES);
    struct answer_parts parts;
    struct delta whole = {0};
    answer_parts_init(&parts, &constraints, 0);
    feed(&parts, &whole, text.data, text.length, false);
    assert_string_equal(whole.text.data, text.data);
    answer_parts_free(&parts);
    delta_free(&whole);
    buffer_free(&text);
}

static void jumbled_fragments_are_parsed_alike_in_any_pieces(void **state) {
    (void)state;
    static const char *const fragments[] = {"{",
                                            "}",
                                            "[",
                                            "]",
                                            ",",
                                            ":",
                                            "\"",
                                            "\\",
                                            " ",
                                            "é",
                                            "f",
                                            "<",
                                            "<think>",
                                            "</think>",
                                            "\"name\":\"f\"",
                                            "\"arguments\":{",
                                            "{\"name\":\"f\",\"parameters\":{}}"};
    unsigned seed = 1;
    for (int round = 0; round < 6000; round++) {
        struct constraints constraints = with_form(round % FORM_COUNT);
        map_put(&constraints.tool_names, "f", 1, &constraints);
        const struct call_form *form = constraints.form;
        const char *own[] = {form->opening, form->members ? "{" : form->infix, form->closing,
                             form->separator};
        struct buffer text = {0};
        for (int i = 0; i < 14; i++) {
            size_t pick = rand_r(&seed) % (COUNT_OF(fragments) + 2 * COUNT_OF(own));
            buffer_append_text(&text,
                               pick < COUNT_OF(fragments) ? fragments[pick] : own[pick % COUNT_OF(own)]);
        }
        struct delta whole = parse(&constraints, text.data, text.length, 1);
        if (whole.calls.count == 0 && !strstr(text.data, "<think>")) {
            assert_string_equal(buffer_text(&whole.text), text.data);
        }
        char *expected = describe(whole);
        assert_parsed(expected, parse(&constraints, text.data, 1, 1 + round % 5));
        free(expected);
        map_free(&constraints.tool_names, NULL);
        buffer_free(&text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_is_what_the_answer_opens_with),
        cmocka_unit_test(hermes_calls_are_parsed),
        cmocka_unit_test(malformed_and_cut_calls_lose_no_text),
        cmocka_unit_test(a_llama_call_is_told_from_other_json),
        cmocka_unit_test(mistral_calls_are_parsed),
        cmocka_unit_test(deepseek_calls_are_parsed),
        cmocka_unit_test(constraints_can_allow_one_call_or_none_in_text),
        cmocka_unit_test(what_is_held_back_is_bounded),
        cmocka_unit_test(jumbled_fragments_are_parsed_alike_in_any_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
