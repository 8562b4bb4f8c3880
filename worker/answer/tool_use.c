#include "answer/tool_use.h"

#include <stdio.h>
#include <string.h>

#include "answer/call_parser.h"
#include "answer/call_writer.h"
#include "base/memory.h"
#include "base/tokens.h"

#define NUMBERED_CALL "trial_call_"

/* JSON is the same in every template. Other syntaxes have ways of their own with types and escapes. */
#define PLAIN_ARGUMENTS "{\"trial_key\": \"trial_value\"}"
#define AWKWARD_ARGUMENTS                                                                                    \
    "{\"trial_key\": \"trial_value\", \"a\": \"\\\"b\\\" & <c>\\nd\", \"e\": \"1\", \"f\": 2, \"g\": true, " \
    "\"h\": [{\"i\": \"j\"}]}"

#define TYPED(key, type) "\"" key "\": {\"type\": \"" type "\", \"description\": \"b\"}"
#define PARAMETERS                                                                                           \
    "{\"type\": \"object\", \"required\": [\"trial_key\"], \"properties\": {" TYPED(                         \
        "trial_key", "string") ", " TYPED("e", "string") "}}"
#define TOOLS(more)                                                                                          \
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"" TRIAL_TOOL "\"" more "}}]}"

static const char VARIABLES[] = TOOLS(", \"description\": \"a\", \"parameters\": " PARAMETERS);

static const struct call_style STYLES[] = {
    {0},
    {.arguments_as_text = true},
    {.null_content = true},
    {.arguments_as_text = true, .null_content = true},
    {.ids = IDS_NAMED},
};

bool chosen_forms_find(struct chosen_forms *chosen, const char *calls, const char *reasoning,
                       struct error *error) {
    *chosen = (struct chosen_forms){0};
    struct buffer names = {0};
    for (size_t i = 0; calls && i < FORM_COUNT && !chosen->calls; i++) {
        chosen->calls = strcmp(calls, CALL_FORMS[i].name) == 0 ? &CALL_FORMS[i] : NULL;
        buffer_format(&names, "%s %s", i > 0 ? "," : "--tool-call-parser must be one of", CALL_FORMS[i].name);
    }
    bool found = !calls || chosen->calls;
    buffer_truncate(&names, found ? 0 : names.length);
    for (size_t i = 0; found && reasoning && i < REASONING_COUNT && !chosen->reasoning; i++) {
        const struct reasoning_form *form = &REASONING_FORMS[i];
        chosen->reasoning = strcmp(reasoning, form->name) == 0 ? form : NULL;
        buffer_format(&names, "%s %s", i > 0 ? "," : "--reasoning-parser must be one of", form->name);
    }
    found = (found && (!reasoning || chosen->reasoning)) ||
            error_set(error, ERROR_SETUP, "%s; without it, the chat template decides", names.data);
    buffer_free(&names);
    return found;
}

static bool has_arguments(const struct tool_call *call, const char *arguments) {
    json_t *wanted = json_loads(arguments, 0, NULL);
    json_t *found = json_loads(buffer_text(&call->arguments), 0, NULL);
    bool equal = json_equal(wanted, found);
    json_decref(wanted);
    json_decref(found);
    return equal;
}

static const char *arguments_for(const struct call_form *form) {
    return form->syntax == ARGUMENTS_JSON ? PLAIN_ARGUMENTS : AWKWARD_ARGUMENTS;
}

/* `turns` follow the question. */
static bool reads_call(const struct call_form *form, const char *turns) {
    const char *start = form->turn ? strstr(turns, form->turn) : turns;
    if (!start) {
        return false;
    }
    start += form->turn ? strlen(form->turn) : 0;
    struct constraints constraints = {.form = form, .one_call = true};
    constraints.parameters = json_loads("{\"" TRIAL_TOOL "\": " PARAMETERS "}", 0, NULL);
    map_put(&constraints.tool_names, TRIAL_TOOL, strlen(TRIAL_TOOL), &constraints);
    struct call_parser parser = {&constraints};
    call_parser_feed(&parser, start, strlen(start), false);
    bool is_read = parser.state == CALLS_DONE && has_arguments(&parser.calls.items[0], arguments_for(form));
    call_parser_free(&parser);
    map_free(&constraints.tool_names, NULL);
    json_decref(constraints.parameters);
    return is_read;
}

static struct buffer render_round_trip(const struct chat_template *chat, const struct call_style *style,
                                       const char *arguments) {
    json_t *messages = trial_round_trip(arguments);
    messages_restyle_calls(messages, style);
    return trial_render(chat, messages, VARIABLES);
}

static void try_style(struct tool_use *use, const struct chat_template *chat,
                      const struct call_style *style) {
    struct buffer plain = render_round_trip(chat, style, PLAIN_ARGUMENTS);
    const char *turns = trial_after_question(&plain);
    const char *value = strstr(turns, "trial_value");
    const char *result = strstr(turns, TRIAL_RESULT);
    use->needs_calls_as_text |= result && !value;
    if (value) {
        struct buffer awkward = render_round_trip(chat, style, AWKWARD_ARGUMENTS);
        for (const struct call_form *form = CALL_FORMS; form < CALL_FORMS + FORM_COUNT && !use->form;
             form++) {
            bool is_read =
                reads_call(form, form->syntax == ARGUMENTS_JSON ? turns : trial_after_question(&awkward));
            use->form = is_read ? form : NULL;
        }
        if (use->form || !use->shows_calls) {
            use->style = *style;
            use->shows_calls = result != NULL;
            trial_excerpt(use->unknown, turns, result ? (size_t)(result - turns) : strlen(turns));
        }
        buffer_free(&awkward);
    }
    buffer_free(&plain);
}

/* Some templates write no calls, and only tell the model how to. */
static const struct call_form *find_hinted(const char *prompt) {
    for (const struct call_form *form = CALL_FORMS; form < CALL_FORMS + FORM_COUNT; form++) {
        if (form->hints[0] && strstr(prompt, form->hints[0]) && strstr(prompt, form->hints[1])) {
            return form;
        }
    }
    return NULL;
}

static bool is_refused(struct buffer text) {
    bool is_empty = text.length == 0;
    buffer_free(&text);
    return is_empty;
}

static bool refuses_reasoning_beside_text(const struct chat_template *chat, const struct call_style *style) {
    json_t *messages = trial_round_trip(PLAIN_ARGUMENTS);
    json_object_update_new(json_array_get(messages, 1), json_pack("{ssss}", "content", "a", "thinking", "b"));
    messages_restyle_calls(messages, style);
    return is_refused(trial_render(chat, messages, VARIABLES));
}

/* DeepSeek's templates write calls, and leave it to the system message to offer the tools. */
static void try_describing_tools(struct tool_use *use, const struct chat_template *chat) {
    struct buffer example = {0};
    call_writer_example(&example, use->form);
    json_t *variables = json_loads(VARIABLES, 0, NULL);
    struct buffer text = trial_render_conversation(
        chat, (struct conversation){trial_question(), variables, true, .call_example = example.data});
    use->shows_tools = strstr(buffer_text(&text), TRIAL_TOOL) != NULL;
    snprintf(use->call_example, sizeof use->call_example, "%s", use->shows_tools ? example.data : "");
    json_decref(variables);
    buffer_free(&text);
    buffer_free(&example);
}

struct tool_use tool_use_of(const struct chat_template *chat, struct chosen_forms chosen) {
    struct buffer text = trial_render(chat, trial_question(), VARIABLES);
    struct tool_use use = {
        .shows_tools = strstr(buffer_text(&text), TRIAL_TOOL) != NULL,
        .needs_whole_tools = is_refused(trial_render(chat, trial_question(), TOOLS(""))),
        .reasoning = chosen.reasoning ? (struct reasoning_use){chosen.reasoning} : reasoning_use_of(chat),
        .chosen = chosen,
    };
    for (size_t i = 0; i < COUNT_OF(STYLES) && !use.form; i++) {
        try_style(&use, chat, &STYLES[i]);
    }
    use.form = chosen.calls ? chosen.calls : use.form;
    if (!use.form && !use.shows_calls) {
        use.form = find_hinted(buffer_text(&text));
    }
    use.needs_calls_as_text &= !use.shows_calls && use.form && use.form->hints[0];
    if (use.form) {
        use.style.ids = use.form->ids;
        use.style.only_objects = use.form->syntax != ARGUMENTS_JSON;
        use.style.joins_reasoning = use.form->in_header && refuses_reasoning_beside_text(chat, &use.style);
    }
    if (use.form && use.shows_calls && !use.shows_tools) {
        try_describing_tools(&use, chat);
    }
    buffer_free(&text);
    return use;
}

/* Names each call by its number, and lists the message that it is in. */
static void number_calls(json_t *messages, enum call_ids ids, struct tokens *owners) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *calls = json_object_get(json_array_get(messages, i), "tool_calls");
        for (size_t j = 0; j < json_array_size(calls); j++) {
            json_t *call = json_array_get(calls, j);
            json_t *name = json_sprintf(NUMBERED_CALL "%zu_", owners->count);
            if (ids == IDS_NAMED) {
                json_object_set(call, "id", name); /* such a template may write nothing else */
            }
            json_object_set_new(json_object_get(call, "function"), "name", name);
            tokens_push(owners, (int32_t)i);
        }
    }
}

/* A call's own name proves nothing, since the list of tools has it too. */
int tool_use_find_dropped_call(const struct chat_template *chat, const struct conversation *conversation,
                               enum call_ids ids) {
    struct conversation trial = *conversation;
    struct tokens owners = {0};
    trial.messages = json_deep_copy(conversation->messages);
    number_calls(trial.messages, ids, &owners);
    struct buffer text = trial_render_conversation(chat, trial);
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
