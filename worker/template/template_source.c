#include "template/template_source.h"

#include <string.h>

#include "base/file.h"
#include "tokenizer/tokenizer_config.h"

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

static bool read_own_templates(struct template_source *source, json_t *config,
                               const struct checkpoint_source *checkpoint, struct error *error) {
    if (!read_text_if_present(&source->default_template, checkpoint, "chat_template.jinja", error)) {
        return false;
    }
    if (source->default_template) {
        return read_text_if_present(&source->for_tools, checkpoint,
                                    "additional_chat_templates/tool_use.jinja", error);
    }
    json_t *templates = json_object_get(config, "chat_template");
    source->default_template = find_named(templates, "default");
    source->for_tools = find_named(templates, "tool_use");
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

static bool read_override(struct template_source *source, const char *override, struct error *error) {
    if (file_exists(override)) {
        struct buffer text = {0};
        source->default_template = take_text(&text, file_read_text(&text, override, error));
        return source->default_template && check_override_file(source->default_template, override, error);
    }
    if (!has_tags(override)) {
        return error_set(error, ERROR_SETUP,
                         "--chat-template: '%s' names no file, and is not a Jinja template", override);
    }
    source->default_template = json_string_nocheck(override);
    return true;
}

bool template_source_read(struct template_source *source, const struct checkpoint_source *checkpoint,
                          const char *override, struct error *error) {
    struct tokenizer_config tokenizer_config = {0};
    bool succeeded = tokenizer_config_read(&tokenizer_config, checkpoint, error) &&
                     (override ? read_override(source, override, error)
                               : read_own_templates(source, tokenizer_config.config, checkpoint, error));
    source->special_tokens = spell_tokens(tokenizer_config.named_tokens);
    tokenizer_config_free(&tokenizer_config);
    return succeeded;
}

void template_source_free(struct template_source *source) {
    json_decref(source->special_tokens);
    json_decref(source->default_template);
    json_decref(source->for_tools);
}
