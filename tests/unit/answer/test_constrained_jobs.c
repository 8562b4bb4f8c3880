/* Jobs with tools, reasoning and grammars, from their JSON to their answers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "tests/support/answer_rig.h"

#define ASK "'messages': [{'role': 'user', 'content': 'Hi'}]"
#define SCHEMA                                                                                               \
    "{'properties': {'a': {'enum': ['x', '</tool_call>']}}, 'required': ['a'], 'additionalProperties': "     \
    "false}"
#define TOOL(more) "{'type': 'function', 'function': {" more "}}"
#define TOOLS "'tools': [" TOOL("'name': 'f', 'parameters': " SCHEMA) ", " TOOL("'name': 'g'") "]"
#define STRICT_TOOLS "'tools': [" TOOL("'name': 'f', 'strict': true, 'parameters': " SCHEMA) "]"
#define REGEX(pattern) "'structured_outputs': {'regex': '" pattern "'}"
#define HISTORY                                                                                              \
    "'messages': [{'role': 'assistant', 'tool_calls': [{'id': 'call_1', 'function': {'name': 'f', "          \
    "'arguments': '{\\'a\\':1}'}}]}, {'role': 'tool', 'tool_call_id': 'call_1', 'content': 'done'}]"
#define TEMPLATE(call)                                                                                       \
    "{{ tools | tojson if tools }}{% for m in messages %}<|end_header_id|>{{ m.content or '' }}"             \
    "{% for c in m.tool_calls %}{% set f = c.function %}" call                                               \
    "{% endfor %}{{ m.tool_call_id }}{% endfor %}"
#define CALLS_BEGIN "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>"

static const char *const TEMPLATES[] = {
    [FORM_HERMES] = TEMPLATE("<tool_call>{{ f | tojson }}</tool_call>"),
    [FORM_LLAMA_3] = TEMPLATE("{{ {'name': f.name, 'parameters': f.arguments} | tojson }}"),
    [FORM_MISTRAL_LIST] = TEMPLATE("[TOOL_CALLS][{{ (f | tojson)[:-1] }}, \"id\": \"{{ c.id }}\"}]"),
    [FORM_MISTRAL_ARGS] = TEMPLATE("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
    [FORM_DEEPSEEK_V3] =
        TEMPLATE("{% if m.content is none %}" CALLS_BEGIN "function<｜tool▁sep｜>{{ f.name + "
                 "'\\n```json\\n' + f.arguments }}\n```<｜tool▁call▁end｜>{% endif %}"),
    [FORM_DEEPSEEK_V3_1] =
        TEMPLATE(CALLS_BEGIN "{{ f.name + '<｜tool▁sep｜>' + f.arguments }}<｜tool▁call▁end｜>"),
};

static void a_templates_form_is_recognised_and_earlier_calls_suit_it(void **state) {
    struct answer_rig *rig = *state;
    for (size_t form = 0; form < COUNT_OF(TEMPLATES); form++) {
        answer_rig_use_template(rig, TEMPLATES[form]);
        assert_ptr_equal(rig->preparer.tool_use.form, &CALL_FORMS[form]);
    }
    answer_rig_expect_prompt(rig, "{" HISTORY "}", "{'a':1}<｜tool▁call▁end｜><|end_header_id|>donecall_1");
    answer_rig_use_template(rig, TEMPLATES[FORM_HERMES]);
    answer_rig_expect_prompt(rig, "{" HISTORY "}",
                             "'arguments': {'a': 1}}</tool_call><|end_header_id|>donecall_1");

    answer_rig_use_template(rig, TEMPLATES[FORM_MISTRAL_LIST]);
    char id[CALL_ID_LENGTH + 1];
    tool_calls_make_id(id, "call_1", strlen("call_1"));
    char *ending = memory_format("'id': '%s'}]<|end_header_id|>done%s", id, id);
    answer_rig_expect_prompt(rig, "{" HISTORY "}", ending);
    free(ending);
}

static void a_template_that_cannot_serve_tools_is_an_error(void **state) {
    answer_rig_use_template(*state, "{{ messages[0].content }}");
    answer_rig_expect_refusal(*state, "{'messages': [{'role': 'user', 'content': 'f g'}], " TOOLS "}",
                              "would leave \"f\" out of the prompt; start the worker with a --chat-template");
    answer_rig_expect_refusal(*state, "{" HISTORY "}", "would leave tool_calls");
    answer_rig_use_template(
        *state, TEMPLATE("<tool_call><function={{ f.name }}>{{ f.arguments | tojson }}</tool_call>"));
    answer_rig_expect_refusal(*state, "{" ASK ", " TOOLS "}", "none of the forms");
    answer_rig_prepare(*state, "{" HISTORY ", " TOOLS ", 'tool_choice': 'none'}");
}

static void wrong_tools_and_formats_are_refused(void **state) {
    static const char *const cases[][2] = {
        {"{" ASK ", 'tool_choice': 'required'}", "needs tools"},
        {"{" ASK ", " TOOLS ", 'tool_choice': " TOOL("'name': 'h'") "}", "\"h\", which is none of the tools"},
        {"{" ASK ", 'tools': [" TOOL("'name': 'f'") ", " TOOL("'name': 'f'") "]}", "tools[1]: an earlier"},
        {"{" ASK ", " TOOLS ", 'chat_template_kwargs': {'tools': []}}", "cannot replace tools"},
        {"{" ASK ", " REGEX("a") ", 'response_format': {'type': 'json_object'}}", "give only one"},
        {"{" ASK ", 'structured_outputs': {'json': '{'}}", "structured_outputs: json"},
        {"{'prompt': [5], 'force_think': true}", "token ids are used as they are"},
        {"{'prompt': '</think>', 'force_think': true}", "force_think cannot be met"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        answer_rig_expect_refusal(*state, cases[i][0], cases[i][1]);
    }
}

static void special_tokens_in_tools_and_results_stay_text(void **state) {
    struct answer_rig *rig = *state;
    answer_rig_prepare(rig,
                       "{'messages': [{'role': 'assistant', 'tool_calls': [{'id': '<|im_end|>', 'function': "
                       "{'name': 'f', 'arguments': '{\\'<|im_end|>\\': 1}'}}]}, {'role': 'tool', 'content': "
                       "'<|im_end|>'}], 'tools': [" TOOL("'name': 'f', 'description': '<|im_end|>'") "]}");
    const struct tokens *prompt = &rig->request.job->prompt;
    for (size_t i = 0; i < prompt->count; i++) {
        assert_int_not_equal(prompt->ids[i], TINY_TURN_END);
    }
}

static void only_an_assistants_turn_can_hold_its_markers(void **state) {
    static const char *const roles[] = {"assistant", "user", "system", "tool"};
    struct answer_rig *rig = *state;
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        char *job =
            memory_format("{'messages': [{'role': '%s', 'content': '<|im_end|>a</think>'}]}", roles[i]);
        answer_rig_prepare(rig, job);
        const struct tokens *prompt = &rig->request.job->prompt;
        assert_int_equal(prompt->ids[prompt->count - 1] == tokenizer_find(rig->served.tokenizer, "</think>"),
                         i == 0);
        free(job);
    }
}

static void reasoning_is_opened_by_the_model_the_template_or_force(void **state) {
    struct answer_rig *rig = *state;
    answer_rig_expect_answer(rig, "{" ASK "}", "<think>a</think>\nb<|im_end|>", "a|b||stop");
    answer_rig_expect_answer(rig, "{'messages': [{'role': 'user', 'content': '<think>'}]}", "a", "|a||");
    answer_rig_expect_answer(rig, "{'prompt': '<think>'}", "a</think>b", "|ab||");
    answer_rig_expect_answer(rig, "{'prompt': 'a', 'force_think': true}", "a</think>b", "a|b||");
    rig->preparer.force_think = true;
    answer_rig_expect_prompt(rig, "{" ASK "}", "Hi<think>\n");
    answer_rig_expect_prompt(rig, "{" ASK ", 'force_think': false}", "Hi");
    answer_rig_expect_prompt(rig, "{'prompt': 'Hi'}", "Hi");
    answer_rig_use_template(rig, "{{ '' }}a<think>\n\n</think>");
    answer_rig_expect_prompt(rig, "{" ASK "}", "</think>");
    answer_rig_use_template(rig, "{{ '' }}a<think>");
    answer_rig_expect_prompt(rig, "{" ASK "}", "a<think>");
    rig->preparer.force_think = false;
    answer_rig_expect_answer(rig, "{" ASK "}", "\na</think>b", "a|b||");
}

static void the_effort_of_reasoning_goes_to_the_template(void **state) {
    struct answer_rig *rig = *state;
    answer_rig_use_template(rig, "{{ reasoning_effort }}/{{ enable_thinking }}");
    answer_rig_expect_prompt(rig, "{" ASK ", 'reasoning_effort': 'low'}", "low/");
    rig->preparer.force_think = true;
    answer_rig_expect_prompt(rig, "{" ASK ", 'reasoning_effort': 'none'}", "none/False");
    answer_rig_expect_prompt(
        rig, "{" ASK ", 'reasoning_effort': 'none', 'chat_template_kwargs': {'enable_thinking': true}}",
        "none/True");
}

static void a_grammar_applies_only_after_the_reasoning(void **state) {
    static const char job[] = "{" ASK ", " REGEX("\\\\n?[0-9]{2}") "}";
    static const char *const reasoners[] = {
        "{{ '<think></think>' if enable_thinking is false }}a",
        "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}"};
    answer_rig_expect_answer(*state, job, "<think>a", "|||masked");
    for (size_t i = 0; i < COUNT_OF(reasoners); i++) {
        answer_rig_use_template(*state, reasoners[i]);
        answer_rig_expect_answer(*state, job, "<think>a", "a|||");
    }
    answer_rig_expect_answer(*state, job, "12", "|12||stop");
    answer_rig_expect_answer(*state, job, "<think>a</think>\n\n\n12", "a|\n12||stop");
    answer_rig_expect_answer(*state, job, "<think>a</think>a", "a|||masked");
    answer_rig_expect_answer(*state, job, "<think>a<|im_end|>", "a|||masked");
    /* The skipped token makes the tokenizer spell the marker out. */
    answer_rig_expect_answer(*state, job, "<think>a</th<|im_start|>ink>\n12", "a|12||stop");
    answer_rig_expect_answer(*state, job, "1<think>", "|1||masked");
}

static void under_a_grammar_stop_means_valid(void **state) {
    struct answer_rig *rig = *state;
#define JOB(more) "{" ASK ", " REGEX("a-b{1,3}") more "}"
    answer_rig_expect_answer(rig, JOB(""), "a-<|im_end|>", "|a-||masked");
    answer_rig_expect_answer(rig, JOB(""), "a-b<|im_end|>", "|a-b||stop");
    answer_rig_expect_answer(rig, JOB(", 'max_tokens': 4"), "a-bbb", "|a-bb||length");
    answer_rig_expect_answer(rig, JOB(", 'max_tokens': 5"), "a-bbb", "|a-bbb||stop");
    answer_rig_expect_answer(rig, JOB(", 'min_tokens': 4"), "a-b<|im_end|>", "|a-b||masked");
    answer_rig_expect_answer(rig, JOB(", 'min_tokens': 9"), "a-bbb", "|a-bbb||stop");
    answer_rig_expect_answer(rig, JOB(", 'ignore_eos': true"), "a-b<|im_end|>", "|a-b||masked");
    answer_rig_expect_answer(rig, JOB(", 'stop_token_ids': [48], 'include_stop_str_in_output': true"), "a-b-",
                             "|a-b||stop");
    assert_string_equal(rig->answer.stop_reason.data, "48");
    answer_rig_expect_answer(rig, JOB(", 'stop': '-'"), "a-bbb", "|a-bbb||stop");
    assert_non_null(strstr(rig->request.warnings.lines[0], "stop was not applied"));
    answer_rig_expect_answer(rig, "{" ASK ", 'min_tokens': 3, 'structured_outputs': {'choice': ['']}}",
                             "<|im_end|>", "|||stop");
}

static void markers_are_seen_though_special_tokens_are_skipped(void **state) {
    static const char written[] = "<|im_start|>[TOOL_CALLS]g[ARGS]{}<|im_end|>";
    answer_rig_use_template(*state, TEMPLATES[FORM_MISTRAL_ARGS]);
    answer_rig_expect_answer(*state, "{" ASK ", " TOOLS "}", written, "||g({})|tool_calls");
    answer_rig_expect_answer(*state, "{" ASK ", " TOOLS ", 'tool_choice': 'none'}", written, "|g{}||stop");
}

static void a_strict_tool_is_enforced_once_the_model_calls_it(void **state) {
    static const char job[] = "{" ASK ", " STRICT_TOOLS "}";
    answer_rig_expect_answer(*state, job, "a <tool <<tool_call<|im_end|>", "|a <tool <<tool_call||stop");
    answer_rig_expect_answer(*state, job,
                             "<<tool_call>\n{'name': 'f', 'arguments': {'a': 'x'}}\n</tool_call><|im_end|>",
                             "|<|f({'a': 'x'})|tool_calls");
    answer_rig_expect_answer(*state, job, "<tool_call>\n{'name': 'f', 'arguments': {'a': 'y",
                             "||f({'a': ')|masked");
    answer_rig_use_template(*state, TEMPLATES[FORM_LLAMA_3]);
    answer_rig_expect_answer(*state, job, "a {}<|im_end|>", "|a {}||stop");
    answer_rig_expect_answer(*state, job, "{'name': 'f', 'parameters': {}", "||f({)|masked");
}

static void a_regex_lets_no_call_of_a_strict_tool_through(void **state) {
    static const char job[] = "{" ASK ", " STRICT_TOOLS ", " REGEX("^[^#]*$|#") "}";
    answer_rig_expect_answer(*state, job, "<tool_call>\n{'name': 'f', 'arguments': {'a': 'y",
                             "||f({'a': ')|masked");
    answer_rig_expect_answer(*state, job, "a<tool_call><|im_end|>", "|a<tool_call>||stop");
    answer_rig_expect_answer(*state, job, "#", "|#||stop");
    answer_rig_use_template(*state, TEMPLATES[FORM_LLAMA_3]);
    answer_rig_expect_answer(*state, job, "{'name': 'f', 'parameters': {'b': 1}}", "||f({')|masked");
    answer_rig_expect_answer(*state, job, "{'name': 'g'}<|im_end|>", "|{'name': 'g'}||stop");
    for (size_t form = 0; form < COUNT_OF(TEMPLATES); form++) {
        answer_rig_use_template(*state, TEMPLATES[form]);
        answer_rig_expect_answer(*state, job, "[a]<|im_end|>", "|[a]||stop");
    }
}

static void a_llama_call_is_enforced_however_it_begins(void **state) {
    static const char *const jobs[] = {"{" ASK ", " STRICT_TOOLS "}",
                                       "{" ASK ", " STRICT_TOOLS
                                       ", 'response_format': {'type': 'json_object'}}"};
    static const char *const cases[][2] = {
        {"<|python_tag|>{'name': 'f', 'parameters': {'a': 'x'}}", "||f({'a': 'x'})|tool_calls"},
        {" {'type': 'function', 'name':'f', 'parameters': {'a': 'x'}}", "||f({'a': 'x'})|tool_calls"},
        {"{'name': 'f', 'parameters': {'b': 1}}", "||f({')|masked"},
        {"{'parameters': {}, 'name': 'f'}", "|||masked"},
        {"{'name': 'fg', 'parameters': {}}<|im_end|>", "|{'name': 'fg', 'parameters': {}}||stop"},
    };
    answer_rig_use_template(*state, TEMPLATES[FORM_LLAMA_3]);
    for (size_t i = 0; i < COUNT_OF(jobs) * COUNT_OF(cases); i++) {
        answer_rig_expect_answer(*state, jobs[i % 2], cases[i / 2][0], cases[i / 2][1]);
    }
    answer_rig_expect_answer(*state, jobs[0], "<b><|im_end|>", "|<b>||stop");
}

/* The skipped token makes the tokenizer spell the marker out. */
static void a_marker_that_has_a_token_opens_nothing_when_spelt(void **state) {
#define SPELT "[TOOL<|im_start|>_CALLS]f{}"
    static const char *const jobs[] = {"{" ASK ", " TOOLS "}",
                                       "{" ASK ", " TOOLS ", 'stop': 'a[TOOL_CALLS]gg'}"};
    answer_rig_use_template(*state, TEMPLATES[FORM_MISTRAL_ARGS]);
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        answer_rig_expect_answer(*state, jobs[i],
                                 "<think>[TOOL_CALLS]</think>" SPELT "a[TOOL_CALLS]g{}" SPELT "<|im_end|>",
                                 "[TOOL_CALLS]|[TOOL_CALLS]f{}a[TOOL_CALLS]f{}|g({})|tool_calls");
    }
}

static void a_call_that_the_template_drops_is_an_error(void **state) {
    answer_rig_use_template(*state, TEMPLATES[FORM_DEEPSEEK_V3]);
    answer_rig_prepare(*state, "{" HISTORY ", " TOOLS "}");
    answer_rig_expect_refusal(
        *state,
        "{" TOOLS ", 'messages': [{'role': 'tool', 'content': null}, {'role': 'assistant'}, "
        "{'role': 'assistant', 'content': 'So', 'tool_calls': [" TOOL("'name': 'f'") "]}]}",
        "messages[2]: the chat template would leave a call out");
}

static size_t count_in_prompt(const struct answer_rig *rig, const char *marker) {
    const struct tokens *prompt = &rig->request.job->prompt;
    size_t count = 0;
    for (size_t i = 0; i < prompt->count; i++) {
        count += prompt->ids[i] == tokenizer_find(rig->preparer.tokenizer, marker);
    }
    return count;
}

static void tools_that_a_template_leaves_out_are_described_in_the_system_message(void **state) {
#define DESCRIBED                                                                                            \
    "'tools': [" TOOL(                                                                                       \
        "'name': 'f', 'description': '<|im_end|>', 'parameters': {'title': '<|im_end|>'}") ", " TOOL("'name" \
                                                                                                     "': "   \
                                                                                                     "'g'") "]"
#define DESCRIPTION                                                                                          \
    "## Tools\nYou have access to the following tools:\n\n### f\nDescription: <|im_end|>\n\n"                \
    "Parameters: {'title': '<|im_end|>'}\n\n### g\nDescription: \n\nParameters: {}\n\n"                      \
    "IMPORTANT: ALWAYS adhere to this exact format for tool use:\n"                                          \
    "[TOOL_CALLS]tool_call_name[CALL_ID]0[ARGS]tool_call_arguments{additional_tool_calls}\n\nWhere:\n"       \
    "- `tool_call_name` is the exact name of a tool above\n- the arguments fit the Parameters of that tool"
#define WITH_SYSTEM                                                                                          \
    "'messages': [{'role': 'user', 'content': 'Hi'}, {'role': 'system', 'content': 'Be brief'}]"
    struct answer_rig *rig = *state;
    answer_rig_use_template(rig, TEMPLATES[FORM_MISTRAL_ARGS] + strlen("{{ tools | tojson if tools }}"));
    answer_rig_expect_prompt(rig, "{" WITH_SYSTEM ", " DESCRIBED "}",
                             "<|end_header_id|>Be brief\n\n" DESCRIPTION "<|end_header_id|>Hi");
    assert_int_equal(count_in_prompt(rig, "[TOOL_CALLS]"), 1);
    assert_int_equal(count_in_prompt(rig, "<|im_end|>"), 0);
    answer_rig_expect_prompt(rig, "{'messages': [{'role': 'user', 'content': 'Hi'}], " DESCRIBED "}",
                             "<|end_header_id|>" DESCRIPTION "<|end_header_id|>Hi");
    answer_rig_expect_prompt(rig, "{" WITH_SYSTEM ", 'chat_template_kwargs': {" DESCRIBED "}}",
                             "<|end_header_id|>Hi<|end_header_id|>Be brief");
    answer_rig_use_template(rig, "{% for m in messages if m.role != 'system' %}{{ m.content }}"
                                 "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>"
                                 "{% endfor %}{% endfor %}");
    answer_rig_expect_refusal(rig, "{" ASK ", " TOOLS "}", "would leave \"f\" out of the prompt");
}

static void deepseek_has_a_template_with_tools(void **state) {
    struct answer_rig *rig = *state;
    answer_rig_use_template(rig, "config/deepseek-tools.jinja");
    assert_ptr_equal(rig->preparer.tool_use.form, &CALL_FORMS[FORM_DEEPSEEK_V3]);
    answer_rig_expect_prompt(rig, "{" HISTORY ", " TOOLS "}",
                             "<｜tool▁output▁begin｜>done<｜tool▁output▁end｜><｜tool▁outputs▁end｜>");
}

static void a_tool_that_cannot_be_enforced_is_named(void **state) {
#define DEMAND(more)                                                                                         \
    "{" ASK ", 'tool_choice': 'required', 'tools': [" TOOL("'name': 'f', 'parameters': " SCHEMA) ", " TOOL(  \
        "'name': 'g', 'parameters': {'$dynamicRef': '#'}" more) "]}"
    struct answer_rig *rig = *state;
    answer_rig_expect_refusal(rig, DEMAND(", 'strict': true"),
                              "tools: the parameters of \"g\": \"$dynamicRef\" at #");
    answer_rig_expect_answer(rig, DEMAND(""),
                             "<tool_call>\n{'name': 'g', 'arguments': {'b': 1}}\n</tool_call>"
                             "\n<tool_call>\n{'name': 'f', 'arguments': {'b",
                             "||g({'b': 1})f({')|masked");
    assert_non_null(strstr(rig->request.warnings.lines[0], "\"g\" may be any object: \"$dynamicRef\" at #"));
}

static void tools_and_a_format_give_one_or_the_other(void **state) {
    static const char job[] = "{" ASK ", " TOOLS ", 'response_format': {'type': 'json_object'}}";
    answer_rig_expect_answer(*state, job, "{'a': '<tool_call>{'}", "|{'a': '<tool_call>{'}||stop");
    answer_rig_expect_answer(*state, job,
                             "<tool_call>\n{'name': 'g', 'arguments': {}}\n</tool_call><|im_end|>",
                             "||g({})|tool_calls");
    answer_rig_expect_answer(*state, job, "a", "|||masked");
}

/* That draft ignores the keywords beside a $ref, and both of these rules are keywords added at the root. */
static void a_root_reference_of_draft_7_leaves_calls_and_formats_apart(void **state) {
#define REFERRING                                                                                            \
    "{'$schema': 'http://json-schema.org/draft-07/schema#', '$ref': '#/definitions/a', 'definitions': "      \
    "{'a': {}}}"
    static const char demand[] =
        "{" ASK ", 'tool_choice': 'required', 'tools': [" TOOL("'name': 'f', 'parameters': " REFERRING) "]}";
    static const char format[] = "{" ASK ", " STRICT_TOOLS ", 'structured_outputs': {'json': " REFERRING "}}";
    answer_rig_expect_answer(*state, demand, "<tool_call>\n{'name': 'f', 'arguments': 1", "|||masked");
    answer_rig_use_template(*state, TEMPLATES[FORM_LLAMA_3]);
    answer_rig_expect_answer(*state, format, "{'name': 'f', 'parameters': {'b': 1}}", "||f({')|masked");
}

static void assert_fits_its_tool(const struct tool_call *call) {
    json_t *arguments = json_loads(call->arguments.data, 0, NULL);
    assert_true(json_is_object(arguments));
    assert_int_equal(json_object_size(arguments), strcmp(call->name.data, "f") == 0);
    json_decref(arguments);
}

static void whatever_is_sampled_a_demanded_call_is_parsed(void **state) {
    struct answer_rig *rig = *state;
    const struct delta *answer = &rig->answer;
    for (size_t form = 0; form < COUNT_OF(TEMPLATES); form++) {
        answer_rig_use_template(rig, TEMPLATES[form]);
        size_t most_calls = 0;
        for (unsigned seed = 0; seed < 40; seed++) {
            bool named = seed % 4 == 0;
            answer_rig_prepare(rig, named ? "{" ASK ", " TOOLS ", 'tool_choice': " TOOL("'name': 'g'") "}"
                                          : "{" ASK ", " TOOLS ", 'tool_choice': 'required'}");
            answer_rig_run(rig, NULL, seed, seed);
            assert_int_equal(answer->finish, FINISH_TOOL_CALLS);
            assert_string_equal(buffer_text(&answer->text), "");
            assert_true(!named || (answer->calls.count == 1 && *answer->calls.items[0].name.data == 'g'));
            for (size_t i = 0; i < answer->calls.count; i++) {
                assert_fits_its_tool(&answer->calls.items[i]);
            }
            most_calls = MAX(most_calls, answer->calls.count);
        }
        assert_int_equal(most_calls == 1, CALL_FORMS[form].one_call);
    }
}

static int set_up(void **state) {
    int status = answer_rig_set_up(state);
    answer_rig_use_template(*state, TEMPLATES[FORM_HERMES]);
    return status;
}

#define REHEARSED(test) cmocka_unit_test_setup_teardown(test, set_up, answer_rig_tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        REHEARSED(a_templates_form_is_recognised_and_earlier_calls_suit_it),
        REHEARSED(a_template_that_cannot_serve_tools_is_an_error),
        REHEARSED(wrong_tools_and_formats_are_refused),
        REHEARSED(special_tokens_in_tools_and_results_stay_text),
        REHEARSED(only_an_assistants_turn_can_hold_its_markers),
        REHEARSED(reasoning_is_opened_by_the_model_the_template_or_force),
        REHEARSED(the_effort_of_reasoning_goes_to_the_template),
        REHEARSED(a_grammar_applies_only_after_the_reasoning),
        REHEARSED(under_a_grammar_stop_means_valid),
        REHEARSED(markers_are_seen_though_special_tokens_are_skipped),
        REHEARSED(a_regex_lets_no_call_of_a_strict_tool_through),
        REHEARSED(a_strict_tool_is_enforced_once_the_model_calls_it),
        REHEARSED(a_llama_call_is_enforced_however_it_begins),
        REHEARSED(a_marker_that_has_a_token_opens_nothing_when_spelt),
        REHEARSED(a_call_that_the_template_drops_is_an_error),
        REHEARSED(tools_that_a_template_leaves_out_are_described_in_the_system_message),
        REHEARSED(deepseek_has_a_template_with_tools),
        REHEARSED(a_root_reference_of_draft_7_leaves_calls_and_formats_apart),
        REHEARSED(a_tool_that_cannot_be_enforced_is_named),
        REHEARSED(tools_and_a_format_give_one_or_the_other),
        REHEARSED(whatever_is_sampled_a_demanded_call_is_parsed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
