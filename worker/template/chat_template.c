#include "template/chat_template.h"

#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "template/conversation.h"
#include "template/interpreter.h"
#include "template/tool_description.h"
#include "tokenizer/tokenizer_config.h"

/* ---- Finding the text, and the special tokens that it may name. ---- */

struct template_texts {
    json_t *special_tokens;   /* strings, by names such as "bos_token" */
    json_t *default_template; /* a string, or NULL if there is no template */
    json_t *for_tools;        /* a string, or NULL if the default one serves */
};

static json_t *spell_tokens(json_t *named_tokens) {
    json_t *spellings = json_object();
    const char *name;
    json_t *token;
    json_object_foreach (named_tokens, name, token) {
        json_object_set(spellings, name, json_object_get(token, "content"));
    }
    return spellings;
}

/* Frees `text`. The parser checks the encoding, and says what is wrong. */
static json_t *take_text(struct buffer *text, bool was_read) {
    json_t *string = was_read ? json_stringn_nocheck(buffer_text(text), text->length) : NULL;
    buffer_free(text);
    return string;
}

static bool read_text_if_present(json_t **out, const struct checkpoint_source *checkpoint, const char *name,
                                 struct error *error) {
    if (!checkpoint->ops->has(checkpoint, name)) {
        return true;
    }
    struct buffer text = {0};
    *out = take_text(&text, checkpoint->ops->read_text(checkpoint, name, &text, error));
    return *out;
}

/* `templates` is the default template, or a list of named ones. */
static json_t *find_named(json_t *templates, const char *wanted) {
    json_t *found = strcmp(wanted, "default") == 0 ? templates : NULL;
    size_t index;
    json_t *entry;
    json_array_foreach (templates, index, entry) {
        const char *name = json_string_value(json_object_get(entry, "name"));
        if (name && strcmp(name, wanted) == 0) {
            found = json_object_get(entry, "template");
        }
    }
    return json_is_string(found) ? json_incref(found) : NULL;
}

static bool read_own_templates(struct template_texts *texts, json_t *config,
                               const struct checkpoint_source *checkpoint, struct error *error) {
    if (!read_text_if_present(&texts->default_template, checkpoint, "chat_template.jinja", error)) {
        return false;
    }
    if (texts->default_template) {
        return read_text_if_present(&texts->for_tools, checkpoint, "additional_chat_templates/tool_use.jinja",
                                    error);
    }
    json_t *templates = json_object_get(config, "chat_template");
    texts->default_template = find_named(templates, "default");
    texts->for_tools = find_named(templates, "tool_use");
    return true;
}

static bool has_tags(const char *text) {
    return strstr(text, "{{") || strstr(text, "{%");
}

/* A template that is still inside its JSON parses too, and would put quotes and backslashes in each prompt.
 */
static bool check_override_file(const json_t *template, const char *path, struct error *error) {
    const char *text = json_string_value(template);
    json_t *json = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    bool is_json = json != NULL;
    json_decref(json);
    if (is_json) {
        return error_set(error, ERROR_SETUP,
                         "--chat-template: %s holds JSON; give the template's own text, as "
                         "`jq -r .chat_template tokenizer_config.json` prints it",
                         path);
    }
    return has_tags(text) ||
           error_set(error, ERROR_SETUP, "--chat-template: %s is not a Jinja template", path);
}

static bool read_override(struct template_texts *texts, const char *override, struct error *error) {
    if (file_exists(override)) {
        struct buffer text = {0};
        texts->default_template = take_text(&text, file_read_text(&text, override, error));
        return texts->default_template && check_override_file(texts->default_template, override, error);
    }
    if (!has_tags(override)) {
        return error_set(error, ERROR_SETUP,
                         "--chat-template: '%s' names no file, and is not a Jinja template", override);
    }
    texts->default_template = json_string_nocheck(override);
    return true;
}

/* Fills a zeroed `texts`, which the caller frees, on failure too.  */
static bool template_texts_read(struct template_texts *texts, const struct checkpoint_source *checkpoint,
                                const char *override, struct error *error) {
    struct tokenizer_config tokenizer_config = {0};
    bool succeeded = tokenizer_config_read(&tokenizer_config, checkpoint, error) &&
                     (override ? read_override(texts, override, error)
                               : read_own_templates(texts, tokenizer_config.config, checkpoint, error));
    texts->special_tokens = spell_tokens(tokenizer_config.named_tokens);
    tokenizer_config_free(&tokenizer_config);
    return succeeded;
}

static void template_texts_free(struct template_texts *texts) {
    json_decref(texts->special_tokens);
    json_decref(texts->default_template);
    json_decref(texts->for_tools);
}

/* ---- Compiling and rendering. ---- */

static const char *const ROLES[] = {"user", "system", "assistant", "tool"};

/* Where a template reads a message's texts, if not where transformers offers them. */
struct message_style {
    bool content_as_parts[COUNT_OF(ROLES)];
    bool reasoning_as_part;
    const char *reasoning_key; /* or NULL */
};

struct program {
    json_t *text;
    struct sandbox sandbox;  /* owns the tree */
    const struct node *root; /* NULL if there is none, and then `problem` says why */
    struct error problem;
    struct message_style style;
};

struct chat_template {
    struct template_texts texts;
    struct program default_template;
    struct program for_tools;
};

struct rendering {
    const struct program *program;
    json_t *special_tokens;
    const struct conversation *conversation;
    struct string prompt;
};

static void parse(struct sandbox *sandbox, void *context) {
    struct program *program = context;
    program->root = ast_parse(sandbox, json_string_value(program->text), json_string_length(program->text));
}

static bool compile(struct program *program, json_t *text) {
    program->text = text;
    return sandbox_try(&program->sandbox, parse, program, &program->problem);
}

/* A checkpoint whose template is of no use still serves prompts. */
static void compile_own(struct program *program, json_t *text) {
    if (!text) {
        error_set(&program->problem, ERROR_INVALID_REQUEST,
                  "the model has no chat template: send a prompt, or start the worker with --chat-template");
    } else if (!compile(program, text)) {
        error_prefix(&program->problem, "the model's chat template cannot be used");
        log_warning("%s; prompts work, but messages need --chat-template", program->problem.message);
    }
}

static void find_styles(struct chat_template *chat);

struct chat_template *chat_template_load(const struct checkpoint_source *checkpoint, const char *override,
                                         struct error *error) {
    struct chat_template *chat = memory_new(1, sizeof *chat);
    bool loaded = template_texts_read(&chat->texts, checkpoint, override, error);
    if (loaded && override) {
        loaded = compile(&chat->default_template, chat->texts.default_template) ||
                 error_set(error, ERROR_SETUP, "--chat-template: %s", chat->default_template.problem.message);
    } else if (loaded) {
        compile_own(&chat->default_template, chat->texts.default_template);
        compile_own(&chat->for_tools, chat->texts.for_tools);
    }
    if (!loaded) {
        chat_template_free(chat);
        return NULL;
    }
    find_styles(chat);
    return chat;
}

void chat_template_free(struct chat_template *chat) {
    if (chat) {
        sandbox_free(&chat->default_template.sandbox);
        sandbox_free(&chat->for_tools.sandbox);
        template_texts_free(&chat->texts);
        free(chat);
    }
}

/* A text that does not compile has rendered nothing, and need not be UTF-8. */
static json_t *usable_text(const struct program *program) {
    return program->root ? program->text : NULL;
}

json_t *chat_template_export(const struct chat_template *chat) {
    return json_pack("{sO sO* sO*}", "special_tokens", chat->texts.special_tokens, "default",
                     usable_text(&chat->default_template), "tool_use", usable_text(&chat->for_tools));
}

static bool compile_imported(struct program *program, json_t *text, struct error *error) {
    if (!text) {
        compile_own(program, NULL);
        return true;
    }
    if (!json_is_string(text)) {
        return error_set(error, ERROR_INVALID_REQUEST, "a chat template must be a string");
    }
    return compile(program, text) ||
           error_set(error, ERROR_INVALID_REQUEST, "chat template: %s", program->problem.message);
}

struct chat_template *chat_template_import(json_t *exported, struct error *error) {
    struct chat_template *chat = memory_new(1, sizeof *chat);
    struct template_texts *texts = &chat->texts;
    texts->special_tokens = json_incref(json_object_get(exported, "special_tokens"));
    texts->default_template = json_incref(json_object_get(exported, "default"));
    texts->for_tools = json_incref(json_object_get(exported, "tool_use"));
    bool imported = (json_is_object(texts->special_tokens) ||
                     error_set(error, ERROR_INVALID_REQUEST, "special_tokens must be an object")) &&
                    compile_imported(&chat->default_template, texts->default_template, error) &&
                    compile_imported(&chat->for_tools, texts->for_tools, error);
    if (!imported) {
        chat_template_free(chat);
        return NULL;
    }
    find_styles(chat);
    return chat;
}

const char *chat_template_end_token(const struct chat_template *chat) {
    return json_string_value(json_object_get(chat->texts.special_tokens, "eos_token"));
}

bool chat_template_mentions(const struct chat_template *chat, const char *text) {
    const char *source = json_string_value(chat->texts.default_template);
    return source && strstr(source, text);
}

/* Templates build special tokens from roles, as in "<|" + role + "|>". */
static void trust_role(struct sandbox *sandbox, struct table *message) {
    struct value *role = table_find(sandbox, message, value_text("role"));
    if (role && role->kind == VALUE_STRING) {
        role->string.from_user = NULL;
        role->from_user = false;
    }
}

/* A model that wrote these as tokens must find them so in its earlier turns. */
static void trust_own_markers(struct sandbox *sandbox, struct table *message) {
    static const char *const markers[] = {"<think>",          "</think>",      "<tool_call>",
                                          "</tool_call>",     "<|tool_call|>", "<|tool_call_start|>",
                                          "<|tool_call_end|>"};
    struct value *content = table_find(sandbox, message, value_text("content"));
    if (!content || content->kind != VALUE_STRING || content->string.length == 0) {
        return;
    }
    struct string *text = &content->string;
    char *flags = sandbox_copy(sandbox, text->from_user, text->length);
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        size_t length = strlen(markers[i]);
        const char *end = text->bytes + text->length;
        for (const char *at = text->bytes; (at = memmem(at, end - at, markers[i], length)); at += length) {
            memset(flags + (at - text->bytes), 0, length);
        }
    }
    text->from_user = flags;
}

/* transformers offers a message's reasoning under each name that templates use for it. */
static void alias_reasoning(struct sandbox *sandbox, struct table *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct value *reasoning = table_find(sandbox, message, value_text(names[i]));
        if (reasoning && reasoning->kind != VALUE_NONE) {
            struct table aliased = {0};
            table_set(sandbox, &aliased, value_text("thinking"), *reasoning);
            for (size_t j = 0; j < message->count; j++) {
                table_set(sandbox, &aliased, message->entries[j].key, message->entries[j].value);
            }
            table_set(sandbox, &aliased, value_text("reasoning_content"), *reasoning);
            *message = aliased;
            return;
        }
    }
}

static struct value make_part(struct sandbox *sandbox, const char *type, struct value text) {
    struct value part = {.kind = VALUE_DICT, .table = table_new(sandbox)};
    table_set(sandbox, part.table, value_text("type"), value_text(type));
    table_set(sandbox, part.table, value_text(type), text);
    return part;
}

static void restyle(struct sandbox *sandbox, struct table *message, const struct message_style *style,
                    bool as_parts) {
    const struct value *found = table_find(sandbox, message, value_text("reasoning_content"));
    struct value reasoning = found ? *found : value_none();
    bool has_reasoning = reasoning.kind == VALUE_STRING && reasoning.string.length > 0;
    if (has_reasoning && style->reasoning_key) {
        table_set(sandbox, message, value_text(style->reasoning_key), reasoning);
    }
    struct value *content = table_find(sandbox, message, value_text("content"));
    has_reasoning &= style->reasoning_as_part;
    if (content && content->kind == VALUE_STRING && (as_parts || has_reasoning)) {
        struct list parts = {0};
        if (has_reasoning) {
            list_append(sandbox, &parts, make_part(sandbox, "thinking", reasoning));
        }
        list_append(sandbox, &parts, make_part(sandbox, "text", *content));
        *content = value_list(VALUE_LIST, parts);
    }
}

static struct value import_messages(struct sandbox *sandbox, const struct conversation *conversation,
                                    const struct message_style *style) {
    json_t *json = conversation->messages;
    struct value messages = value_from_json(sandbox, json, true);
    struct list items = value_items(sandbox, messages);
    for (size_t i = 0; i < items.count; i++) {
        if (items.items[i].kind != VALUE_DICT) {
            value_refuse(sandbox, items.items[i], "a message");
        }
        trust_role(sandbox, items.items[i].table);
        if (i == 0 && conversation->call_example) {
            struct value *content = table_find(sandbox, items.items[i].table, value_text("content"));
            tool_description_append(sandbox, &content->string,
                                    json_object_get(conversation->variables, "tools"),
                                    conversation->call_example);
        }
        if (message_has_role(json_array_get(json, i), "assistant")) {
            trust_own_markers(sandbox, items.items[i].table);
        }
        alias_reasoning(sandbox, items.items[i].table);
        bool as_parts = false;
        for (size_t role = 0; role < COUNT_OF(ROLES); role++) {
            as_parts |=
                style->content_as_parts[role] && message_has_role(json_array_get(json, i), ROLES[role]);
        }
        restyle(sandbox, items.items[i].table, style, as_parts);
    }
    return messages;
}

static void render(struct sandbox *sandbox, void *context) {
    struct rendering *rendering = context;
    const struct conversation *conversation = rendering->conversation;
    struct scope *scope = scope_new(sandbox, NULL);
    struct table *given = &scope->variables;
    *given = *value_from_json(sandbox, rendering->special_tokens, false).table;
    table_set(sandbox, given, value_text("messages"),
              import_messages(sandbox, conversation, &rendering->program->style));
    table_set(sandbox, given, value_text("add_generation_prompt"),
              value_boolean(conversation->add_generation_prompt));
    table_set(sandbox, given, value_text("tools"), value_none());
    table_set(sandbox, given, value_text("documents"), value_none());
    if (json_is_object(conversation->variables)) {
        scope = scope_new(sandbox, scope);
        scope->variables = *value_from_json(sandbox, conversation->variables, true).table;
    }
    rendering->prompt = evaluate(sandbox, scope, rendering->program->root).string;
}

/* ---- Finding where a template reads messages, by trial. ---- */

enum {
    MAX_PROBE_STEPS = 100 * 1000
};

#define PROBE "sluice_probe"
#define ASKED "{\"role\": \"user\", \"content\": \"a\"}"
#define CALLED                                                                                               \
    "\"tool_calls\": [{\"id\": \"abcdefghi\", \"type\": \"function\", "                                      \
    "\"function\": {\"name\": \"f\", \"arguments\": {}}}]"

/* Whether the prompt has the probe, and not merely in a printed list of parts. */
static bool shows_probe(const struct chat_template *chat, const struct program *program,
                        const char *messages) {
    const struct conversation conversation = {.messages = json_loads(messages, 0, NULL)};
    struct sandbox sandbox = {.steps = TEMPLATE_MAX_STEPS - MAX_PROBE_STEPS};
    struct rendering rendering = {program, chat->texts.special_tokens, &conversation};
    bool shows = sandbox_try(&sandbox, render, &rendering, &(struct error){0}) && rendering.prompt.length > 0;
    const char *end = shows ? rendering.prompt.bytes + rendering.prompt.length : NULL;
    const char *at =
        shows ? memmem(rendering.prompt.bytes, rendering.prompt.length, PROBE, strlen(PROBE)) : NULL;
    const char *after = at ? at + strlen(PROBE) : NULL;
    shows = at && !(end - after > 1 && (*after == '\'' || *after == '"') && after[1] == '}');
    sandbox_free(&sandbox);
    json_decref(conversation.messages);
    return shows;
}

/* Sets the flag if only that makes the template show the probe. */
static void try_flag(const struct chat_template *chat, struct program *program, bool *flag,
                     const char *messages) {
    if (!shows_probe(chat, program, messages)) {
        *flag = true;
        *flag = shows_probe(chat, program, messages);
    }
}

static void find_style(const struct chat_template *chat, struct program *program) {
    static const char *const by_role[COUNT_OF(ROLES)] = {
        "[{\"role\": \"user\", \"content\": \"" PROBE "\"}]",
        "[{\"role\": \"system\", \"content\": \"" PROBE "\"}, " ASKED "]",
        "[" ASKED ", {\"role\": \"assistant\", \"content\": \"" PROBE "\"}]",
        "[" ASKED ", {\"role\": \"assistant\", \"content\": \"\", " CALLED "}, "
        "{\"role\": \"tool\", \"tool_call_id\": \"abcdefghi\", \"content\": \"" PROBE "\"}]",
    };
    static const char reasoned[] =
        "[" ASKED ", {\"role\": \"assistant\", \"content\": \"\", \"reasoning_content\": \"" PROBE
        "\", " CALLED "}]";
    static const char *const keys[] = {NULL, "reasoning", "tool_plan"};
    struct message_style *style = &program->style;
    for (size_t role = 0; role < COUNT_OF(ROLES); role++) {
        try_flag(chat, program, &style->content_as_parts[role], by_role[role]);
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        style->reasoning_key = keys[i];
        if (shows_probe(chat, program, reasoned)) {
            return;
        }
    }
    style->reasoning_key = NULL;
    try_flag(chat, program, &style->reasoning_as_part, reasoned);
}

static void find_styles(struct chat_template *chat) {
    if (chat->default_template.root) {
        find_style(chat, &chat->default_template);
    }
    if (chat->for_tools.root) {
        find_style(chat, &chat->for_tools);
    }
}

/* ---- Suiting a conversation to the template. ---- */

static bool render_as_given(const struct chat_template *chat, struct rendered_prompt *out,
                            const struct conversation *conversation, struct error *error) {
    if (json_object_get(conversation->variables, "messages")) {
        return error_set(error, ERROR_INVALID_REQUEST, "chat_template_kwargs cannot replace messages");
    }
    json_t *tools = json_object_get(conversation->variables, "tools");
    bool is_for_tools = tools && !json_is_null(tools) && chat->texts.for_tools;
    const struct program *program = is_for_tools ? &chat->for_tools : &chat->default_template;
    if (!program->root) {
        *error = program->problem;
        return false;
    }
    struct sandbox sandbox = {.unix_ms = conversation->unix_ms};
    struct rendering rendering = {program, chat->texts.special_tokens, conversation};
    bool rendered = sandbox_try(&sandbox, render, &rendering, error) || error_prefix(error, "chat template");
    struct string prompt = rendering.prompt;
    buffer_append(&out->text, prompt.bytes, prompt.length);
    if (prompt.from_user) {
        buffer_append(&out->from_user, prompt.from_user, prompt.length);
    } else {
        memset(buffer_extend(&out->from_user, prompt.length), 0, prompt.length);
    }
    sandbox_free(&sandbox);
    return rendered;
}

/* Many templates refuse a role twice in a row. If that was not the trouble, the first error is the better. */
static bool render_alternating(const struct chat_template *chat, struct rendered_prompt *out,
                               struct conversation conversation, struct error *error) {
    if (render_as_given(chat, out, &conversation, error)) {
        return true;
    }
    size_t count = json_array_size(conversation.messages);
    conversation.messages = conversation_merge_user(conversation.messages);
    bool rendered = json_array_size(conversation.messages) < count &&
                    render_as_given(chat, out, &conversation, &(struct error){0});
    json_decref(conversation.messages);
    return rendered;
}

/* A template may refuse a system message for its place, or leave it out without a word. */
static bool keeps_system_messages(const struct chat_template *chat, struct conversation conversation) {
    conversation.messages = conversation_mark_system(conversation.messages);
    struct rendered_prompt prompt = {0};
    bool keeps =
        !conversation.messages || (render_alternating(chat, &prompt, conversation, &(struct error){0}) &&
                                   conversation_has_every_mark(&prompt.text, conversation.messages));
    json_decref(conversation.messages);
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    return keeps;
}

bool chat_template_render(const struct chat_template *chat, struct rendered_prompt *out,
                          const struct conversation *conversation, struct error *error) {
    struct conversation taken = *conversation;
    json_t *given =
        taken.continue_final_message ? conversation_mark_end(taken.messages) : json_incref(taken.messages);
    taken.messages = given;
    bool merges = taken.call_example || !keeps_system_messages(chat, taken);
    taken.messages = merges ? conversation_merge_system(given) : json_incref(given);
    struct error refusal;
    bool rendered = render_alternating(chat, out, taken, &refusal);
    if (!rendered) {
        *error = refusal;
    }
    json_decref(taken.messages);
    json_decref(given);
    return rendered && (!taken.continue_final_message || conversation_cut_at_end(out, error));
}
