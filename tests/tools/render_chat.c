/* Renders chats. Each line of input is a JSON object with "directory", "messages" and, if wanted, "template",
 * "variables", "add_generation_prompt" and "unix_ms". Each line of output has "error", or else "text" and
 * "from_user", the latter as a 0 or a 1 for each byte. */
#include "hub/directory_source.h"
#include "template/chat_template.h"
#include "tests/support/json_lines.h"

static json_t *answer(json_t *request) {
    struct conversation conversation = {
        .messages = json_object_get(request, "messages"),
        .variables = json_object_get(request, "variables"),
        .add_generation_prompt = json_is_true(json_object_get(request, "add_generation_prompt")),
        .unix_ms = json_integer_value(json_object_get(request, "unix_ms")),
    };
    struct error error;
    struct chat_template *chat =
        chat_template_load(DIRECTORY_SOURCE(json_string_value(json_object_get(request, "directory"))),
                           json_string_value(json_object_get(request, "template")), &error);
    struct rendered_prompt prompt = {0};
    json_t *reply;
    if (chat && chat_template_render(chat, &prompt, &conversation, &error)) {
        for (size_t i = 0; i < prompt.from_user.length; i++) {
            prompt.from_user.data[i] = prompt.from_user.data[i] ? '1' : '0';
        }
        reply = json_pack("{s:s%, s:s}", "text", buffer_text(&prompt.text), prompt.text.length, "from_user",
                          buffer_text(&prompt.from_user));
    } else {
        reply = json_pack("{s:s}", "error", error.message);
    }
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    chat_template_free(chat);
    return reply;
}

int main(void) {
    json_lines_serve(answer);
    return 0;
}
