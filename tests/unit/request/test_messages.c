/* The members and parts that OpenAI's types give to messages and tools. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "protocol/json_text.h"
#include "request/request.h"
#include "tests/support/job_text.h"

#define TOOL(name) "{'type':'function','function':{'name':'" name "'}}"
#define WITH_TOOLS                                                                                           \
    "'messages':[{'role':'user','content':''}],'tools':[" TOOL("a") "," TOOL("b") "," TOOL("c") "]"
#define ALLOWED(mode, tools)                                                                                 \
    WITH_TOOLS ",'tool_choice':{'type':'allowed_tools','allowed_tools':{'mode':'" mode "','tools':[" tools   \
               "]}}"

/* `fields` are the job without its braces. */
static struct error read_fields(struct request *request, const char *fields) {
    char *job = memory_format("{%s}", fields);
    char *text = job_text(job);
    struct error error = {0};
    struct job_body *body = job_body_borrow(text, strlen(text));
    request_read(request, body, &(struct sampling){0}, &error);
    job_body_free(body);
    free(text);
    free(job);
    return error;
}

static void assert_json(const json_t *value, const char *expected) {
    char *text = job_text(expected);
    struct buffer out = {0};
    json_text_append(&out, value);
    assert_string_equal(buffer_text(&out), text);
    buffer_free(&out);
    free(text);
}

static void an_assistants_members_reach_the_template(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'content':[{'type':'refusal','refusal':'No'}]", "'content':'No'"},
        {"'content':[{'type':'text','text':'a','prompt_cache_breakpoint':{'mode':'explicit'}},"
         "{'type':'refusal','refusal':'No'}]",
         "'content':'a\\nNo'"},
        {"'content':null,'refusal':'No'", "'content':'No'"},
        {"'content':'a','refusal':'No'", "'content':'a\\nNo'"},
        {"'content':'a','refusal':null,'audio':null,'function_call':null,'tool_calls':null,'name':'n'",
         "'content':'a','name':'n'"},
        {"'tool_calls':[{'id':'i','type':'custom','custom':{'name':'f','input':'x'}}]",
         "'tool_calls':[{'id':'i','type':'function','function':{'name':'f','arguments':'{\\'input\\': "
         "\\'x\\'}'}}],'content':''"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *fields = memory_format("'messages':[{'role':'assistant',%s}]", cases[i][0]);
        char *expected = memory_format("[{'role':'assistant',%s}]", cases[i][1]);
        struct request request;
        assert_string_equal(read_fields(&request, fields).message, "");
        assert_json(request.messages, expected);
        request_free(&request);
        free(expected);
        free(fields);
    }
}

static void a_function_call_and_its_result_become_a_tools(void **state) {
    (void)state;
    struct request request;
    struct error error = read_fields(
        &request, "'messages':[{'role':'assistant','function_call':{'name':'f','arguments':'{}'}},"
                  "{'role':'function','name':'f','content':null}]");
    assert_string_equal(error.message, "");
    const json_t *result = json_array_get(request.messages, 1);
    const char *id = json_string_value(json_object_get(result, "tool_call_id"));
    assert_non_null(id);
    char *expected =
        memory_format("[{'role':'assistant','tool_calls':[{'id':'%s','type':'function','function':"
                      "{'name':'f','arguments':'{}'}}],'content':''},"
                      "{'role':'tool','name':'f','tool_call_id':'%s','content':''}]",
                      id, id);
    assert_json(request.messages, expected);
    free(expected);
    request_free(&request);
}

static void only_allowed_tools_are_offered(void **state) {
    (void)state;
    struct request request;
    assert_string_equal(read_fields(&request, ALLOWED("required", TOOL("c") "," TOOL("a"))).message, "");
    assert_json(request.toolset.tools, "[" TOOL("a") "," TOOL("c") "]");
    assert_json(request.toolset.functions, "{'a':{'name':'a'},'c':{'name':'c'}}");
    assert_int_equal(request.toolset.choice, TOOLS_REQUIRED);
    request_free(&request);

    assert_string_equal(read_fields(&request, ALLOWED("auto", "")).message, "");
    assert_null(request.toolset.tools);
    request_free(&request);
}

static void the_rest_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'messages':[{'role':'assistant','audio':{'id':'a'}}]", "messages[0]: audio is not supported"},
        {"'messages':[{'role':'user','content':'a','images':['b']}]", "messages[0]: images is not supported"},
        {"'messages':[{'role':'user','content':[{'type':'input_audio'}]}]", "the type \"input_audio\""},
        {"'messages':[{'role':'user','content':[{'type':'file'}]}]", "the type \"file\""},
        {"'messages':[{'role':'assistant','content':[{'type':'refusal'}]}]", "\"refusal\": STRING"},
        {"'messages':[{'role':'assistant','function_call':{},'tool_calls':[{}]}]", "not both"},
        {"'messages':[{'role':'user','content':''}],'tools':[{'type':'custom','custom':{'name':'a'}}]",
         "tools[0]: the type \"custom\" is not supported"},
        {WITH_TOOLS ",'tool_choice':{'type':'custom','custom':{'name':'a'}}",
         "tool_choice: the type \"custom\""},
        {ALLOWED("auto", TOOL("d")), "names \"d\", which is none of the tools"},
        {ALLOWED("often", TOOL("a")), "allowed_tools must be"},
        {ALLOWED("required", ""), "needs tools"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct request request;
        struct error error = read_fields(&request, cases[i][0]);
        job_text_assert_error(&error, ERROR_INVALID_REQUEST, cases[i][1]);
        request_free(&request);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_assistants_members_reach_the_template),
        cmocka_unit_test(a_function_call_and_its_result_become_a_tools),
        cmocka_unit_test(only_allowed_tools_are_offered),
        cmocka_unit_test(the_rest_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
