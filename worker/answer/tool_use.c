#include "answer/tool_use.h"

#include <string.h>

#include "answer/calls.h"
#include "base/memory.h"

#define QUESTION "trial_question"
#define TOOL "trial_tool"
#define ARGUMENTS "{\"trial_key\": \"trial_value\"}"
#define RESULT "trial_result"

static const char VARIABLES[] =
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"" TOOL "\", \"description\": \"a\","
    "\"parameters\": {\"type\": \"object\", \"required\": [\"trial_key\"],"
    "\"properties\": {\"trial_key\": {\"type\": \"string\", \"description\": \"b\"}}}}}]}";

static const struct call_style STYLES[] = {
    {0},
    {.arguments_as_text = true},
    {.null_content = true},
    {.arguments_as_text = true, .null_content = true},
};

/* Takes the messages over. The text is empty if the template refuses them. */
static struct buffer render(const struct chat_template *chat, json_t *messages) {
    const struct conversation conversation = {messages, json_loads(VARIABLES, 0, NULL), true};
    struct rendered_prompt prompt = {0};
    if (!chat_template_render(chat, &prompt, &conversation, &(struct error){0})) {
        buffer_truncate(&prompt.text, 0);
    }
    json_decref(messages);
    json_decref(conversation.variables);
    buffer_free(&prompt.from_user);
    return prompt.text;
}

static json_t *question(void) {
    return json_pack("[{ssss}]", "role", "user", "content", QUESTION);
}

static json_t *round_trip(const struct call_style *style) {
    static const char id[] = "trial1234";
    json_t *messages = question();
    json_array_append_new(messages, json_pack("{sssss[{sssss{ssss}}]}", "role", "assistant", "content", "",
                                              "tool_calls", "id", id, "type", "function", "function", "name",
                                              TOOL, "arguments", ARGUMENTS));
    json_array_append_new(messages,
                          json_pack("{ssssss}", "role", "tool", "tool_call_id", id, "content", RESULT));
    messages_restyle_calls(messages, style);
    return messages;
}

static bool has_trial_arguments(const struct tool_call *call) {
    json_t *wanted = json_loads(ARGUMENTS, 0, NULL);
    json_t *found = json_loads(buffer_text(&call->arguments), 0, NULL);
    bool equal = json_equal(wanted, found);
    json_decref(wanted);
    json_decref(found);
    return equal;
}

/* `turns` begin with the question. */
static bool reads_call(const struct call_form *form, const char *turns) {
    const char *start = strstr(turns, form->bare_after ? form->bare_after : form->markers[0]);
    if (!start) {
        return false;
    }
    start += form->bare_after ? strlen(form->bare_after) : 0;
    struct shape shape = {.form = form, .one_call = true};
    map_put(&shape.tool_names, TOOL, strlen(TOOL), &shape);
    struct call_parser parser = {&shape};
    call_parser_feed(&parser, start, strlen(start));
    bool is_read = parser.state == CALLS_DONE && parser.text.length == 0 &&
                   strcmp(parser.calls.items[0].name.data, TOOL) == 0 &&
                   has_trial_arguments(&parser.calls.items[0]);
    call_parser_free(&parser);
    map_free(&shape.tool_names, NULL);
    return is_read;
}

static void try_style(struct tool_use *use, const struct chat_template *chat,
                      const struct call_style *style) {
    struct buffer text = render(chat, round_trip(style));
    const char *turns = strstr(buffer_text(&text), QUESTION);
    if (turns && strstr(turns, "trial_value")) {
        for (size_t i = 0; i < FORM_COUNT && !use->form; i++) {
            use->form = reads_call(&CALL_FORMS[i], turns) ? &CALL_FORMS[i] : NULL;
        }
        if (use->form || !use->shows_calls) {
            use->style = *style;
            use->shows_calls = strstr(turns, RESULT) != NULL;
        }
    }
    buffer_free(&text);
}

struct tool_use tool_use_of(const struct chat_template *chat) {
    struct buffer text = render(chat, question());
    const char *prompt = buffer_text(&text);
    struct tool_use use = {.shows_tools = strstr(prompt, TOOL) != NULL};
    for (size_t i = 0; i < COUNT_OF(STYLES) && !use.form; i++) {
        try_style(&use, chat, &STYLES[i]);
    }
    /* Some templates write no calls, and only tell the model how to. */
    const struct call_form *hermes = &CALL_FORMS[FORM_HERMES];
    if (!use.form && !use.shows_calls && strstr(prompt, hermes->markers[0]) &&
        strstr(prompt, "\"arguments\"")) {
        use.form = hermes;
    }
    use.style.short_ids = use.form && use.form->short_ids;
    buffer_free(&text);
    return use;
}
