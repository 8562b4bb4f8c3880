#include "transport/http/response_input.h"

#include "base/memory.h"
#include "protocol/values.h"
#include "service/job_json.h"
#include "transport/http/inquiry.h"

/* All of these hold JSON. */
struct conversion {
    struct buffer messages; /* with commas between them */

    /* Of the assistant's message that is being gathered: */
    struct buffer reasoning; /* a member */
    struct buffer content;   /* likewise */
    struct buffer calls;     /* with commas between them */
};

static void append_renamed(struct buffer *out, const char *name, const struct excerpt *item,
                           const char *item_name) {
    struct excerpt value = job_json_member(item, item_name);
    inquiry_append_member(out, name, &value);
}

static void append_content(struct buffer *out, const struct excerpt *item, const char *item_name) {
    struct excerpt content = job_json_member(item, item_name);
    if (excerpt_type(&content) != JSON_ARRAY) {
        inquiry_append_member(out, "content", &content);
        return;
    }
    buffer_append_text(out, ",\"content\":[");
    struct excerpt_cursor part = {.container = &content};
    while (excerpt_next(&part)) {
        struct excerpt type = job_json_member(&part.value, "type");
        buffer_append_text(out, part.count > 1 ? "," : "");
        if (excerpt_is_word(&type, "input_text") || excerpt_is_word(&type, "output_text")) {
            buffer_append_text(out, "{\"type\":\"text\"");
            append_renamed(out, "text", &part.value, "text");
            buffer_append_text(out, "}");
        } else {
            excerpt_append_compact(out, &part.value);
        }
    }
    buffer_append_text(out, "]");
}

static struct buffer *begin_message(struct conversion *conversion) {
    buffer_append_text(&conversion->messages, conversion->messages.length > 0 ? ",{\"role\":" : "{\"role\":");
    return &conversion->messages;
}

static void end_turn(struct conversion *conversion) {
    if (conversion->reasoning.length + conversion->content.length + conversion->calls.length > 0) {
        buffer_format(begin_message(conversion), "\"assistant\"%s%s,\"tool_calls\":[%s]}",
                      conversion->content.length > 0 ? conversion->content.data : ",\"content\":\"\"",
                      buffer_text(&conversion->reasoning), buffer_text(&conversion->calls));
    }
    buffer_free(&conversion->reasoning);
    buffer_free(&conversion->content);
    buffer_free(&conversion->calls);
}

static void add_message(struct conversion *conversion, const struct excerpt *item) {
    struct excerpt role = job_json_member(item, "role");
    if (excerpt_is_word(&role, "assistant") && job_json_member(item, "content").text) {
        if (conversion->content.length > 0) {
            end_turn(conversion);
        }
        append_content(&conversion->content, item, "content");
        return;
    }
    end_turn(conversion);
    excerpt_append_compact(begin_message(conversion), &role);
    append_content(&conversion->messages, item, "content");
    buffer_append_text(&conversion->messages, "}");
}

static void add_reasoning(struct conversion *conversion, const struct excerpt *item) {
    end_turn(conversion);
    struct excerpt content = job_json_member(item, "content");
    struct excerpt_cursor part = {.container = &content};
    struct buffer joined = {0};
    while (excerpt_type(&content) == JSON_ARRAY && excerpt_next(&part)) {
        struct excerpt text = job_json_member(&part.value, "text");
        if (excerpt_type(&text) == JSON_STRING) {
            buffer_append(&joined, text.text + 1, text.length - 2);
        }
    }
    if (joined.length > 0) {
        buffer_format(&conversion->reasoning, ",\"reasoning_content\":\"%s\"", joined.data);
    }
    buffer_free(&joined);
}

static void add_call(struct conversion *conversion, const struct excerpt *item) {
    struct buffer function = {0};
    append_renamed(&function, "name", item, "name");
    append_renamed(&function, "arguments", item, "arguments");
    struct buffer *out = &conversion->calls;
    buffer_format(out, "%s{\"function\":{%s}", out->length > 0 ? "," : "",
                  function.length > 0 ? function.data + 1 : "");
    append_renamed(out, "id", item, "call_id");
    buffer_append_text(out, "}");
    buffer_free(&function);
}

static void add_result(struct conversion *conversion, const struct excerpt *item) {
    end_turn(conversion);
    struct buffer *out = begin_message(conversion);
    buffer_append_text(out, "\"tool\"");
    append_renamed(out, "tool_call_id", item, "call_id");
    append_content(out, item, "output");
    buffer_append_text(out, "}");
}

/* The first is also that of an item with no type. */
static const struct {
    const char *type;
    const char *required;
    void (*add)(struct conversion *conversion, const struct excerpt *item);
} ITEMS[] = {
    {"message", "role", add_message},
    {"reasoning", "type", add_reasoning},
    {"function_call", "name", add_call},
    {"function_call_output", "output", add_result},
};

static bool add_item(struct conversion *conversion, const struct excerpt *item, struct error *error) {
    struct excerpt type = job_json_member(item, "type");
    for (size_t i = 0; i < COUNT_OF(ITEMS); i++) {
        if (type.text && !excerpt_is_word(&type, ITEMS[i].type)) {
            continue;
        }
        if (!job_json_member(item, ITEMS[i].required).text) {
            return error_set(error, ERROR_INVALID_REQUEST, "a %s needs %s", ITEMS[i].type, ITEMS[i].required);
        }
        ITEMS[i].add(conversion, item);
        return true;
    }
    return error_set(error, ERROR_INVALID_REQUEST,
                     "only message, reasoning, function_call and function_call_output are supported");
}

bool response_input_append(struct buffer *out, const struct excerpt *input, struct error *error) {
    if (excerpt_type(input) == JSON_STRING) {
        buffer_append_text(out, ",\"messages\":[{\"role\":\"user\"");
        inquiry_append_member(out, "content", input);
        buffer_append_text(out, "}]");
        return true;
    }
    if (excerpt_type(input) != JSON_ARRAY || input->values > MAX_TREE_VALUES) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "input is required: a string, or an array of messages with at most %d JSON values",
                         MAX_TREE_VALUES);
    }
    struct conversion conversion = {0};
    struct excerpt_cursor item = {.container = input};
    bool valid = true;
    while (valid && excerpt_next(&item)) {
        valid =
            add_item(&conversion, &item.value, error) || error_prefix(error, "input[%zu]", item.count - 1);
    }
    end_turn(&conversion);
    buffer_format(out, ",\"messages\":[%s]", buffer_text(&conversion.messages));
    buffer_free(&conversion.messages);
    return valid;
}
