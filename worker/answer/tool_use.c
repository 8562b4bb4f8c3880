#include "answer/tool_use.h"

#include <string.h>

#include "answer/call_parser.h"
#include "base/memory.h"
#include "base/tokens.h"

#define QUESTION "trial_question"
#define TOOL "trial_tool"
#define ARGUMENTS "{\"trial_key\": \"trial_value\"}"
#define RESULT "trial_result"
#define THOUGHT "trial_thought"
#define NUMBERED_CALL "trial_call_"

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

/* Takes ownership of the messages. The text is empty if the template refuses them. */
static struct buffer render_conversation(const struct chat_template *chat, struct conversation conversation) {
    struct rendered_prompt prompt = {0};
    if (!chat_template_render(chat, &prompt, &conversation, &(struct error){0})) {
        buffer_truncate(&prompt.text, 0);
    }
    json_decref(conversation.messages);
    buffer_free(&prompt.from_user);
    return prompt.text;
}

static struct buffer render(const struct chat_template *chat, json_t *messages, const char *variables) {
    json_t *parsed = json_loads(variables, 0, NULL);
    struct buffer text = render_conversation(chat, (struct conversation){messages, parsed, true});
    json_decref(parsed);
    return text;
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
    struct constraints constraints = {.form = form, .one_call = true};
    map_put(&constraints.tool_names, TOOL, strlen(TOOL), &constraints);
    struct call_parser parser = {&constraints};
    call_parser_feed(&parser, start, strlen(start), false);
    bool is_read = parser.state == CALLS_DONE && parser.text.length == 0 &&
                   strcmp(parser.calls.items[0].name.data, TOOL) == 0 &&
                   has_trial_arguments(&parser.calls.items[0]);
    call_parser_free(&parser);
    map_free(&constraints.tool_names, NULL);
    return is_read;
}

static void try_style(struct tool_use *use, const struct chat_template *chat,
                      const struct call_style *style) {
    struct buffer text = render(chat, round_trip(style), VARIABLES);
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

static bool shows_reasoning(const struct chat_template *chat) {
    static const char *const switches[] = {"{}", "{\"enable_thinking\": false}"};
    json_t *messages =
        json_pack("[{ssss}{ssss}{ssss}]", "role", "user", "content", QUESTION, "role", "assistant", "content",
                  THINK_OPEN THOUGHT THINK_CLOSE RESULT, "role", "user", "content", QUESTION);
    struct buffer text = render(chat, messages, "{}");
    bool shows = strstr(buffer_text(&text), RESULT) && !strstr(buffer_text(&text), THOUGHT);
    for (size_t i = 0; i < COUNT_OF(switches) && !shows; i++) {
        buffer_free(&text);
        text = render(chat, question(), switches[i]);
        shows = strstr(buffer_text(&text), THINK_OPEN) || strstr(buffer_text(&text), THINK_CLOSE);
    }
    buffer_free(&text);
    return shows;
}

struct tool_use tool_use_of(const struct chat_template *chat) {
    struct buffer text = render(chat, question(), VARIABLES);
    const char *prompt = buffer_text(&text);
    struct tool_use use = {.shows_tools = strstr(prompt, TOOL) != NULL,
                           .shows_reasoning = shows_reasoning(chat)};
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

/* Names each call by its number, and lists the message that it is in. */
static void number_calls(json_t *messages, struct tokens *owners) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *calls = json_object_get(json_array_get(messages, i), "tool_calls");
        for (size_t j = 0; j < json_array_size(calls); j++) {
            json_object_set_new(json_object_get(json_array_get(calls, j), "function"), "name",
                                json_sprintf(NUMBERED_CALL "%zu_", owners->count));
            tokens_push(owners, (int32_t)i);
        }
    }
}

/* A call's own name proves nothing, since the list of tools has it too. */
int tool_use_find_dropped_call(const struct chat_template *chat, const struct conversation *conversation) {
    struct conversation trial = *conversation;
    struct tokens owners = {0};
    trial.messages = json_deep_copy(conversation->messages);
    number_calls(trial.messages, &owners);
    struct buffer text = render_conversation(chat, trial);
    const char *end = buffer_text(&text) + text.length;
    size_t length = strlen(NUMBERED_CALL);
    for (const char *at = buffer_text(&text); (at = memmem(at, end - at, NUMBERED_CALL, length));) {
        at += length;
        size_t number = strtoul(at, NULL, 10);
        if (number < owners.count) {
            owners.ids[number] = -1;
        }
    }
    int dropped = -1;
    /* A template that refuses these names has at least read them. */
    for (size_t i = 0; i < owners.count && dropped < 0 && text.length > 0; i++) {
        dropped = owners.ids[i];
    }
    tokens_free(&owners);
    buffer_free(&text);
    return dropped;
}
