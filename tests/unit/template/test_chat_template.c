/* Finding a checkpoint's template, and rendering with it. tests/oracle checks the language itself. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "template/chat_template.h"
#include "tests/support/folder.h"

/* Checks the prompt, or else the error, for one message that says "hi". */
static void expect(const char *directory, const char *override, const char *variables, const char *expected) {
    struct error error = {0};
    struct chat_template *chat = chat_template_load(DIRECTORY_SOURCE(directory), override, &error);
    assert_non_null(chat);
    struct conversation conversation = {
        .messages = json_pack("[{s:s, s:s}]", "role", "user", "content", "hi"),
        .variables = variables ? json_loads(variables, 0, NULL) : NULL,
    };
    struct rendered_prompt prompt = {0};
    bool rendered = chat_template_render(chat, &prompt, &conversation, &error);
    assert_string_equal(rendered ? buffer_text(&prompt.text) : error.message, expected);
    assert_int_equal(error.code, rendered ? ERROR_NONE : ERROR_INVALID_REQUEST);
    assert_int_equal(prompt.from_user.length, prompt.text.length);
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    json_decref(conversation.messages);
    json_decref(conversation.variables);
    chat_template_free(chat);
}

static void expect_no_load(const char *directory, const char *override, const char *reason) {
    struct error error;
    assert_null(chat_template_load(DIRECTORY_SOURCE(directory), override, &error));
    assert_int_equal(error.code, ERROR_SETUP);
    assert_non_null(strstr(error.message, reason));
}

static void an_override_beats_the_file_which_beats_the_config(void **state) {
    folder_put_text(*state, "tokenizer_config.json",
                    "{\"chat_template\": \"config {{ messages[0].content }}\"}");
    expect(*state, NULL, NULL, "config hi");
    folder_put_text(*state, "chat_template.jinja", "file\n");
    expect(*state, NULL, NULL, "file");
    expect(*state, "{{ 'override' }}", NULL, "override");
}

static void tools_choose_among_named_templates(void **state) {
    folder_put_text(
        *state, "tokenizer_config.json",
        "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"tools\"},"
        "{\"name\": \"default\", \"template\": \"usual\"}, {\"name\": \"rag\", \"template\": \"{%\"}]}");
    expect(*state, NULL, NULL, "usual");
    expect(*state, NULL, "{\"tools\": null}", "usual");
    expect(*state, NULL, "{\"tools\": [{}]}", "tools");
}

static void a_byte_order_mark_and_crlf_change_nothing(void **state) {
    folder_put_text(*state, "mine.jinja",
                    "\xEF\xBB\xBF  {% if true %}\r\na\r\n{{ 'b\r\nc' }}{% endif %}\r\nd\r\n");
    char *path = memory_format("%s/mine.jinja", (char *)*state);
    expect(*state, path, NULL, "a\nb\ncd");
    free(path);
}

static void special_tokens_come_from_either_file(void **state) {
    const char *template =
        "{{ bos_token }} {{ eos_token }} {{ pad_token is defined }} {{ add_bos_token is defined }}";
    folder_put_text(
        *state, "tokenizer_config.json",
        "{\"added_tokens_decoder\": {}, \"eos_token\": {\"content\": \"E\"}, \"pad_token\": null, "
        "\"add_bos_token\": true}");
    folder_put_text(*state, "special_tokens_map.json", "{\"bos_token\": \"B\", \"eos_token\": \"M\"}");
    expect(*state, template, NULL, "B E False False");
    folder_put_text(*state, "tokenizer_config.json", "{\"eos_token\": \"E\"}");
    expect(*state, template, NULL, "B M False False");

    struct error error;
    struct chat_template *chat = chat_template_load(DIRECTORY_SOURCE(*state), NULL, &error);
    assert_string_equal(chat_template_end_token(chat), "M");
    chat_template_free(chat);
}

static void a_checkpoint_without_a_usable_template_loads_but_does_not_render(void **state) {
    expect(*state, NULL, NULL,
           "the model has no chat template: send a prompt, or start the worker with --chat-template");
    folder_put_text(*state, "chat_template.jinja", "a\n{% include 'b' %}");
    expect(*state, NULL, NULL,
           "the model's chat template cannot be used: line 2: the tag 'include' is not supported");
}

static void a_bad_override_or_config_fails_to_load(void **state) {
    expect_no_load(*state, "templates/chatml.jinja", "'templates/chatml.jinja' names no file");
    expect_no_load(*state, *state, "cannot read");
    expect_no_load(*state, "\n{{ 1 | wordwrap }}", "line 2: the filter 'wordwrap' is not supported");
    expect_no_load(*state, "{{ 1 }}\xFF", "not valid UTF-8");
    folder_put_text(*state, "tokenizer_config.json", "{");
    expect_no_load(*state, NULL, "tokenizer_config.json is not valid JSON");
}

static void a_file_that_is_not_the_template_itself_is_refused(void **state) {
    static const char *const cases[][2] = {
        {"{\"chat_template\": \"{{ bos_token }}\\n\", \"model_max_length\": 1000000000000000019884624838656}",
         "holds JSON"},
        {"\"{{ bos_token }}\\n\"\n", "holds JSON"},
        {"<|user|>{prompt}", "mine.jinja is not a Jinja template"},
        {"", "mine.jinja is not a Jinja template"},
    };
    char *path = memory_format("%s/mine.jinja", (char *)*state);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        folder_put_text(*state, "mine.jinja", cases[i][0]);
        expect_no_load(*state, path, cases[i][1]);
    }
    free(path);
}

static void variables_cannot_replace_the_messages(void **state) {
    expect(*state, "{{ messages }}", "{\"messages\": []}", "chat_template_kwargs cannot replace messages");
}

static void a_template_may_refuse_a_conversation(void **state) {
    expect(*state, "a\n{{ raise_exception('no ' + messages[0].role) }}", NULL,
           "chat template: line 2: no user");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(an_override_beats_the_file_which_beats_the_config),
        IN_A_FOLDER(tools_choose_among_named_templates),
        IN_A_FOLDER(a_byte_order_mark_and_crlf_change_nothing),
        IN_A_FOLDER(special_tokens_come_from_either_file),
        IN_A_FOLDER(a_checkpoint_without_a_usable_template_loads_but_does_not_render),
        IN_A_FOLDER(a_bad_override_or_config_fails_to_load),
        IN_A_FOLDER(a_file_that_is_not_the_template_itself_is_refused),
        IN_A_FOLDER(variables_cannot_replace_the_messages),
        IN_A_FOLDER(a_template_may_refuse_a_conversation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
