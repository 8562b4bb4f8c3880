/* Each form of calls and of reasoning, from a template to an answer. Every marker is a special token. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "service/job_profile.h"
#include "tests/support/answer_rig.h"

#define ASK "'messages': [{'role': 'user', 'content': 'Hi'}]"
#define PROPERTIES                                                                                           \
    "{'s': {'type': 'string'}, 'n': {'type': 'integer'}, 'o': {'$ref': '#/$defs/o'}, "                       \
    "'e': {'anyOf': [{'type': 'string'}, {'type': 'null'}]}}"
#define TOOLS(more)                                                                                          \
    "'tools': [{'type': 'function', 'function': {'name': 'f', " more                                         \
    "'parameters': {'properties': " PROPERTIES                                                               \
    ", '$defs': {'o': {'type': ['object', 'array']}}, 'additionalProperties': false}}}]"
#define FREE "{" ASK ", " TOOLS("") "}"
#define STRICT "{" ASK ", " TOOLS("'strict': true, ") "}"
#define REQUIRED "{" ASK ", 'tool_choice': 'required', " TOOLS("") "}"
#define DIGITS "{" ASK ", 'structured_outputs': {'regex': '[0-9]{2}'}}"
#define HISTORY(turn)                                                                                        \
    "{'messages': [{'role': 'user', 'content': 'Hi'}, {'role': 'assistant', " turn "}, "                     \
    "{'role': 'tool', 'tool_call_id': 'x', 'content': 'done'}]}"
#define CALLED(arguments) "'tool_calls': [{'id': 'x', 'function': {'name': 'f', 'arguments': " arguments "}}]"
#define END "<|im_end|>"

#define TURNS(turn) "{{ tools | tojson if tools }}{% for m in messages %}" turn "{% endfor %}"
#define CALLS(call) "{% for c in m.tool_calls %}{% set f = c.function %}" call "{% endfor %}"
#define TEMPLATE(call) TURNS("{{ m.content }}" CALLS(call))
#define EACH(argument) "{% for k, v in f.arguments.items() %}" argument "{% endfor %}"
#define BARE "{{ v if v is string else v | tojson }}"

static const char QWEN[] = TEMPLATE("<tool_call>\n<function={{ f.name }}>\n" EACH(
    "<parameter={{ k }}>\n{{ v }}\n</parameter>\n") "</function>\n</tool_call>");
static const char GLM[] = TEMPLATE("<tool_call>{{ f.name }}" EACH("<arg_key>{{ k }}</arg_key><arg_value>" BARE
                                                                  "</arg_value>") "</tool_call>");
static const char DSML[] = TEMPLATE("<｜DSML｜tool_calls><｜DSML｜invoke name=\"{{ f.name }}\">" EACH(
    "<｜DSML｜parameter name=\"{{ k }}\" string=\"{{ (v is string) | lower }}\">" BARE
    "</｜DSML｜parameter>") "</｜DSML｜invoke></｜DSML｜tool_calls>");
static const char PYTHON[] =
    TEMPLATE("<|tool_call_start|>[{{ f.name }}(" EACH("{{ k }}={{ v | tojson }}, ") ")]<|tool_call_end|>");
static const char KIMI[] = TURNS(
    "{{ m.tool_call_id }}{{ m.content }}" CALLS("<|tool_calls_section_begin|><|tool_call_begin|>{{ c.id }}"
                                                "<|tool_call_argument_begin|>{{ f.arguments | tojson }}"
                                                "<|tool_call_end|><|tool_calls_section_end|>"));
static const char GEMMA[] =
    "{% macro w(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, x in v | dictsort %}{{ k }}:{{ w(x) }},{% endfor %}}{% elif v is iterable %}[{{ w(v[0]) }}]"
    "{% else %}{{ v }}{% endif %}{% endmacro %}" TURNS(
        "{{ '<|channel>thought\\n' + m.reasoning + '<channel|>' if m.reasoning and m.tool_calls }}"
        "{{ m.content }}" CALLS("<|tool_call>call:{{ f.name }}{{ w(f.arguments) }}<tool_call|>"));
static const char HARMONY[] =
    TURNS("{{ raise_exception('both') if m.content and m.thinking and m.tool_calls }}<|start|>{{ m.role }}"
          "{{ '<|channel|>analysis<|message|>' + m.thinking + '<|end|><|start|>assistant' if m.thinking }}"
          "{{ '<|channel|>final<|message|>' + m.content if not m.tool_calls }}" CALLS(
              " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}"));

static void expect_answers(struct answer_rig *rig, const char *job, const char *const (*cases)[2],
                           size_t count) {
    for (size_t i = 0; i < count; i++) {
        answer_rig_expect_answer(rig, job, cases[i][0], cases[i][1]);
    }
}

static void a_form_is_found_from_its_template(void **state) {
    static const struct {
        const char *template;
        enum call_form_id form;
    } cases[] = {{QWEN, FORM_QWEN_XML}, {GLM, FORM_GLM},       {DSML, FORM_DEEPSEEK_V4}, {PYTHON, FORM_LFM2},
                 {KIMI, FORM_KIMI_K2},  {GEMMA, FORM_GEMMA_4}, {HARMONY, FORM_HARMONY}};
    struct answer_rig *rig = *state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        answer_rig_use_template(rig, cases[i].template);
        assert_ptr_equal(rig->preparer.tool_use.form, &CALL_FORMS[cases[i].form]);
    }
}

#define QWEN_CALL(parameters) "<tool_call>\n<function=f>\n" parameters "</function>\n</tool_call>"
#define QWEN_VALUE(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"

static void bare_values_get_the_types_of_their_schema(void **state) {
    static const char *const cases[][2] = {
        {"a" QWEN_CALL(QWEN_VALUE("s", "12") QWEN_VALUE("n", "12")) "\n" QWEN_CALL("") END,
         "|a|f({'s': '12', 'n': 12})f({})|tool_calls"},
        {QWEN_CALL(QWEN_VALUE("s", "\né'\\</p\n")) END, "||f({'s': '\\né\\'\\\\</p\\n'})|tool_calls"},
        {QWEN_CALL(QWEN_VALUE("e", "None") QWEN_VALUE("e", "Nones") QWEN_VALUE("e", "1")) END,
         "||f({'e': null, 'e': 'Nones', 'e': '1'})|tool_calls"},
        {QWEN_CALL(QWEN_VALUE("o", "['</parameter>', (True,)]")) END,
         "||f({'o': ['</parameter>', [true]]})|tool_calls"},
        {QWEN_CALL(QWEN_VALUE("n", "1 2") QWEN_VALUE("o", "[1] x") QWEN_VALUE("x", "1.5")
                       QWEN_VALUE("y", "[a]")) END,
         "||f({'n': '1 2', 'o': '[1] x', 'x': 1.5, 'y': '[a]'})|tool_calls"},
        {"<tool_call>\n<function=f>\n<parameter=s>\nab", "||f({'s': 'ab)|"},
        {"<tool_call>\n<function=f>\n<parameter=o>\n[1, " END, "||f({'o': [1, )|stop"},
        {"<tool_call>\n<function=g>\n</function>" END, "|<tool_call>\n<function=g>\n</function>||stop"},
    };
    answer_rig_use_template(*state, QWEN);
    expect_answers(*state, FREE, cases, COUNT_OF(cases));
    answer_rig_use_template(*state, GLM);
    answer_rig_expect_answer(*state, FREE, "<tool_call>f(a)" END, "|<tool_call>f(a)||stop");
    answer_rig_use_template(*state, DSML);
    answer_rig_expect_answer(*state, FREE,
                             "a < b<｜DSML｜tool_calls>\n<｜DSML｜invoke name='f'>\n"
                             "<｜DSML｜parameter name='x' string='true'>1</｜DSML｜parameter>\n"
                             "</｜DSML｜invoke>\n</｜DSML｜tool_calls>" END,
                             "|a < b|f({'x': '1'})|tool_calls");
}

#define UNMARKED "<function=f>\n" QWEN_VALUE("n", "1") "</function>"

static void a_call_whose_marker_is_forgotten_is_still_one(void **state) {
    static const char *const cases[][2] = {
        {"a\n" UNMARKED "\n</tool_call>" END, "|a\n|f({'n': 1})|tool_calls"},
        {UNMARKED "\n" UNMARKED "\n" QWEN_CALL("") END, "||f({'n': 1})f({'n': 1})f({})|tool_calls"},
        {UNMARKED END, "||f({'n': 1})|tool_calls"},
        {"<f> <function=f> is <function=g></function>" END,
         "|<f> <function=f> is <function=g></function>||stop"},
    };
    answer_rig_use_template(*state, QWEN);
    expect_answers(*state, FREE, cases, COUNT_OF(cases));
    answer_rig_expect_answer(*state, STRICT, UNMARKED END, "|" UNMARKED "||stop");
}

#define UNCLOSED(key, value) "<parameter=" key ">\n" value "\n"

static void a_value_whose_closing_is_forgotten_ends_at_the_next_tag(void **state) {
    static const char *const cases[][2] = {
        {QWEN_CALL(UNCLOSED("s", "a\n") UNCLOSED("o", "['b']")
                       UNCLOSED("n", "1")) "\n" QWEN_CALL("<parameter=s>\n" QWEN_VALUE("n", "2")) END,
         "||f({'s': 'a\\n', 'o': ['b'], 'n': 1})f({'s': '', 'n': 2})|tool_calls"},
        {"<function=f>\n<parameter=s>\né</function>\n" END, "||f({'s': 'é'})|tool_calls"},
        {QWEN_CALL(QWEN_VALUE("s", "</function>\n<parameter=s>\n<parameter=x> <parameter=n>\n</function>"))
             END,
         "||f({'s': '</function>\\n<parameter=s>\\n<parameter=x> <parameter=n>\\n</function>'})|tool_calls"},
        {"<function=f>\n<parameter=s>\na\n<param" END, "||f({'s': 'a\\n<param)|stop"},
    };
    answer_rig_use_template(*state, QWEN);
    expect_answers(*state, FREE, cases, COUNT_OF(cases));
    answer_rig_expect_answer(*state, STRICT, QWEN_CALL(UNCLOSED("s", "a") QWEN_VALUE("n", "1")) END,
                             "||f({'s': 'a\\n<parameter=n>\\n1'})|tool_calls");
}

static void a_schema_is_enforced_on_bare_values(void **state) {
    static const char *const cases[][2] = {
        {QWEN_CALL(QWEN_VALUE("s", "[a\n") QWEN_VALUE("n", "1")) "\n" END,
         "||f({'s': '[a\\n', 'n': 1})|tool_calls"},
        {QWEN_CALL(QWEN_VALUE("n", "a")), "||f({'n': )|masked"},
        {QWEN_CALL(QWEN_VALUE("x", "a")), "||f({)|masked"},
    };
    answer_rig_use_template(*state, QWEN);
    expect_answers(*state, STRICT, cases, COUNT_OF(cases));
    expect_answers(*state, REQUIRED, cases, COUNT_OF(cases));
}

static void python_and_gemma_arguments_become_json(void **state) {
    answer_rig_use_template(*state, PYTHON);
    answer_rig_expect_answer(
        *state, FREE,
        "<|tool_call_start|>[f(s='a'b\\x41\\q\n', o={'k': (None, -1e3)},), f()]<|tool_call_end|>" END,
        "||f({'s': 'a\\'b\\u0041\\\\q\\n', 'o': {'k': [null, -1e3]}})f({})|tool_calls");
    answer_rig_use_template(*state, GEMMA);
    static const char *const jobs[] = {FREE, STRICT};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        answer_rig_expect_answer(*state, jobs[i],
                                 "<|channel>thought\nr<channel|><|tool_call>call:f{n:1,o:{a b:[true]},"
                                 "s:<|'|>'},\n<|'|>}<tool_call|><|tool_response>",
                                 "r||f({'n': 1, 'o': {'a b': [true]}, 's': '\\'},\\n'})|tool_calls");
    }
    answer_rig_expect_refusal(
        *state,
        "{" ASK ", 'tools': [{'type': 'function', 'function': {'name': 'f', 'strict': true, "
        "'parameters': {'properties': {'a': {'items': {'type': 'string'}, 'uniqueItems': true}}}}}]}",
        "the parameters of \"f\": \"uniqueItems\"");
}

#define ANALYSIS(text) "<|channel|>analysis<|message|>" text "<|end|><|start|>assistant"

static void channels_are_told_apart(void **state) {
    static const char *const cases[][2] = {
        {ANALYSIS("r") "<|channel|>final<|message|>to=functions.f{}" END, "r|to=functions.f{}||stop"},
        {ANALYSIS("r") "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{'n': 1}",
         "r||f({'n': 1})|tool_calls"},
        {"<|channel|>commentary<|message|>a<|end|><|start|>assistant "
         "to=functions.f<|channel|>commentary<|message|>{}",
         "|a|f({})|tool_calls"},
        {ANALYSIS("r") "<|channel|>final <|constrain|>JSON<|message|>{}" END, "r|{}||stop"},
        {"<|channel|>final<|message|><|e<|im_start|>nd|>" END, "|<|end|>||stop"},
    };
    answer_rig_use_template(*state, HARMONY);
    expect_answers(*state, FREE, cases, COUNT_OF(cases));
    expect_answers(*state, STRICT, cases, COUNT_OF(cases) - 1);
    answer_rig_expect_answer(*state, "{" ASK "}",
                             ANALYSIS("r") ANALYSIS("s") "<|channel|>final<|message|>a<|call|>",
                             "rs|a||stop");
    answer_rig_expect_answer(*state, "{" ASK ", 'max_tokens': 2}", "<|channel|>a", "|||length");
    answer_rig_expect_answer(*state, "{" ASK "}", ANALYSIS("r") "<|channel|>final" END, "r|||stop");
    answer_rig_expect_answer(*state, DIGITS, ANALYSIS("r") "<|channel|>final<|message|>12" END, "r|12||stop");
    answer_rig_expect_answer(*state, DIGITS, "<|channel|>final<|message|>1a", "|1||masked");
    answer_rig_expect_answer(*state, DIGITS, "<|channel|>final<|message|>12<|end|>" END, "|12||stop");
    answer_rig_expect_answer(*state, REQUIRED, ANALYSIS("r") "<|channel|>final<|message|>a", "r|||masked");
    answer_rig_expect_prompt(*state, "{" ASK ", 'force_think': true}", "Hi<|channel|>analysis<|message|>");
}

static void earlier_turns_suit_the_template(void **state) {
    answer_rig_use_template(*state, KIMI);
    answer_rig_expect_prompt(*state, HISTORY(CALLED("{}")),
                             "functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>"
                             "<|tool_calls_section_end|>functions.f:0done");
    answer_rig_use_template(*state, GEMMA);
    answer_rig_expect_prompt(
        *state, HISTORY("'reasoning_content': 'r', " CALLED("'{a'")),
        "thought\nr<channel|><|tool_call>call:f{arguments:<|'|>{a<|'|>,}<tool_call|>done");
    answer_rig_use_template(*state, HARMONY);
    answer_rig_expect_prompt(
        *state, HISTORY("'reasoning_content': 'r', 'content': 'a', " CALLED("{}")),
        "r\na<|end|><|start|>assistant to=functions.f<|channel|>commentary json<|message|>{}"
        "<|start|>tool<|channel|>final<|message|>done");
    answer_rig_use_template(*state, TURNS("{{ m.content }}") "{{ '<tool_call>\"arguments\"' if tools }}");
    answer_rig_expect_prompt(
        *state, HISTORY(CALLED("{'s':'<think>'}")),
        "Hi<tool_call>\n{'name': 'f', 'arguments': {'s': '\\u003cthink>'}}\n</tool_call>done");
    answer_rig_use_template(*state, "<|im_start|>system List of tools: " TURNS("{{ m.content }}"));
    answer_rig_expect_prompt(*state, HISTORY(CALLED("{'s':'a','b':true}")),
                             "Hi<|tool_call_start|>[f(s='a', b=True)]<|tool_call_end|>done");
}

static void a_template_that_reads_only_parts_gets_them(void **state) {
    struct answer_rig *rig = *state;
    answer_rig_use_template(rig, TURNS("{% for p in m.content %}{{ '[THINK]' + p.thinking + '[/THINK]' "
                                       "if p.type == 'thinking' else p.text }}{% endfor %}"));
    answer_rig_expect_prompt(rig,
                             "{'messages': [{'role': 'user', 'content': '[THINK]'}, "
                             "{'role': 'assistant', 'content': 'a', 'reasoning_content': 'r'}]}",
                             "[THINK][THINK]r[/THINK]a");
    const struct tokens *prompt = &rig->request.job->prompt;
    assert_int_equal(prompt->count, strlen("[THINK]") + 4);
    answer_rig_expect_answer(rig, DIGITS, "\n[THINK]r[/THINK]12", "r|12||stop");
    answer_rig_expect_answer(rig, DIGITS, "\n12", "|||masked");
    answer_rig_expect_answer(rig, "{" ASK ", 'response_format': {'type': 'json_object'}}", "\n{}",
                             "|\n{}||stop");
}

static void an_unknown_form_is_refused_by_name_unless_one_is_chosen(void **state) {
    static const char unknown[] =
        TURNS("{{ '<muse>' + m.thinking + '</muse>' if m.thinking }}{{ m.content }}" CALLS(
            "<do {{ f.name }} {{ f.arguments | tojson }}>"));
    struct answer_rig *rig = *state;
    answer_rig_use_template(rig, unknown);
    answer_rig_expect_refusal(rig, "{" ASK ", 'reasoning_effort': 'none'}", "<muse>trial_thought</muse>");
    answer_rig_prepare(rig, "{'prompt': 'a'}");
    answer_rig_use_template(rig, TURNS("{{ m.content }}") ":{{ '<muse>' if enable_thinking }}");
    answer_rig_expect_refusal(rig, "{" ASK "}", "<muse>. Start the worker with --reasoning-parser none");
    answer_rig_prepare(rig, "{" ASK ", 'reasoning_effort': 'none'}");

    struct error error;
    struct chosen_forms *chosen = &rig->preparer.tool_use.chosen;
    assert_false(chosen_forms_find(chosen, "glm45", "x", &error));
    assert_non_null(strstr(error.message, "--reasoning-parser must be one of think, gemma4"));
    assert_true(chosen_forms_find(chosen, NULL, "none", &error));
    answer_rig_use_template(rig, unknown);
    answer_rig_expect_answer(rig, "{" ASK "}", "<muse>a", "|<muse>a||");
    answer_rig_expect_refusal(rig, FREE, "<do trial_tool");
    assert_true(chosen_forms_find(chosen, "glm45", "seed_oss", &error));
    answer_rig_use_template(rig, unknown);
    answer_rig_expect_answer(rig, FREE, "<seed:think>r</seed:think><tool_call>f</tool_call>" END,
                             "r||f({})|tool_calls");

    char *text = job_profile_write(&rig->preparer);
    struct profile_cache *cache = profile_cache_new(&rig->preparer);
    struct cached_profile *profile = profile_cache_acquire(cache, text);
    const struct tool_use *pinned = &cached_profile_preparer(profile, &error)->tool_use;
    assert_ptr_equal(pinned->form, &CALL_FORMS[FORM_GLM]);
    assert_ptr_equal(pinned->reasoning.form, &REASONING_FORMS[REASONING_SEED]);
    profile_cache_release(cache, profile);
    profile_cache_free(cache);
    free(text);
}

/* In a bare string, "1" and "null" would pass for other values. */
static const char SAMPLED[] =
    "{" ASK ", 'tool_choice': 'required', 'tools': [{'type': 'function', 'function': {'name': 'f:1', "
    "'parameters': {'required': ['b', 'a', 'c', 'd'], 'additionalProperties': false, 'properties': {"
    "'b': {'type': 'string', 'maxLength': 3}, 'a': {'enum': ['1', 'null', 'x', 2, null]}, "
    "'c': {'const': [{'k': '</parameter>\\n'}, true]}, 'd': {'const': '7'}}}}}]}";

static void assert_fits_the_sampled_tool(const struct tool_call *call) {
    json_t *arguments = json_loads(call->arguments.data, JSON_ALLOW_NUL, NULL);
    assert_int_equal(json_object_size(arguments), 4);
    assert_true(json_is_string(json_object_get(arguments, "b")));
    const json_t *a = json_object_get(arguments, "a");
    assert_true(json_is_string(a) || json_is_null(a) || json_number_value(a) == 2);
    json_t *wanted = json_pack("{s[{ss}b]ss}", "c", "k", "</parameter>\n", true, "d", "7");
    json_object_del(arguments, "a");
    json_object_del(arguments, "b");
    assert_true(json_equal(arguments, wanted));
    json_decref(wanted);
    json_decref(arguments);
}

static void whatever_is_sampled_in_any_form_fits_its_tool(void **state) {
    struct answer_rig *rig = *state;
    const struct delta *answer = &rig->answer;
    for (const struct call_form *form = CALL_FORMS; form < CALL_FORMS + FORM_COUNT; form++) {
        struct chosen_forms *chosen = &rig->preparer.tool_use.chosen;
        assert_true(
            chosen_forms_find(chosen, form->name, form->in_header ? form->name : NULL, &(struct error){0}));
        answer_rig_use_template(rig, TURNS("{{ m.content }}"));
        answer_rig_prepare(rig, SAMPLED);
        for (unsigned seed = 0; seed < 12; seed++) {
            answer_rig_run(rig, NULL, seed, 5 * seed);
            assert_string_equal(buffer_text(&answer->text), "");
            assert_int_equal(answer->finish, FINISH_TOOL_CALLS);
            for (size_t i = 0; i < answer->calls.count; i++) {
                assert_fits_the_sampled_tool(&answer->calls.items[i]);
            }
        }
    }
}

static int set_up(void **state) {
    const char *tokens[(FORM_COUNT + REASONING_COUNT) * (MAX_FORM_MARKERS + 1)] = {0};
    const char **end = tokens;
    for (size_t i = 0; i < FORM_COUNT + REASONING_COUNT; i++) {
        const char *const *marker =
            i < FORM_COUNT ? CALL_FORMS[i].markers : REASONING_FORMS[i - FORM_COUNT].markers;
        for (; *marker; marker++) {
            *end = *marker;
            end += i != FORM_FUNCTIONARY; /* its marker is text in other forms */
        }
        if (i < FORM_COUNT && CALL_FORMS[i].end_token) {
            *end++ = CALL_FORMS[i].end_token;
        }
    }
    *state = answer_rig_new(tokens);
    return 0;
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, answer_rig_tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(a_form_is_found_from_its_template),
        RIGGED(bare_values_get_the_types_of_their_schema),
        RIGGED(a_call_whose_marker_is_forgotten_is_still_one),
        RIGGED(a_value_whose_closing_is_forgotten_ends_at_the_next_tag),
        RIGGED(a_schema_is_enforced_on_bare_values),
        RIGGED(python_and_gemma_arguments_become_json),
        RIGGED(channels_are_told_apart),
        RIGGED(earlier_turns_suit_the_template),
        RIGGED(a_template_that_reads_only_parts_gets_them),
        RIGGED(an_unknown_form_is_refused_by_name_unless_one_is_chosen),
        RIGGED(whatever_is_sampled_in_any_form_fits_its_tool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
