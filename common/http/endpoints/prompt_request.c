/* The routes whose jobs only prepare a prompt. Each job has one answer, which comes whole. */
#include "http/endpoints/parsed_request.h"

static bool set_task(struct parsed_request *parsed, const char *task) {
    buffer_format(&parsed->shared, ",\"task\":\"%s\"", task);
    parsed->choice_count = 1;
    parsed->stream = false;
    return true;
}

bool parsed_request_read_tokenize(struct parsed_request *parsed, struct error *error) {
    (void)error;
    parsed_request_share_members(parsed, (const char *const[]){NULL});
    return set_task(parsed, "tokenize");
}

bool parsed_request_read_detokenize(struct parsed_request *parsed, struct error *error) {
    (void)error;
    parsed_request_share_members(parsed, (const char *const[]){NULL});
    return set_task(parsed, "detokenize");
}

bool parsed_request_read_count_tokens(struct parsed_request *parsed, struct error *error) {
    return parsed_request_read_anthropic(parsed, error) && set_task(parsed, "tokenize");
}

static bool set_render_task(struct parsed_request *parsed) {
    struct json_slice options = json_slice_member(&parsed->body, "stream_options");
    buffer_format(&parsed->echoed, ",\"stream\":%s", parsed->stream ? "true" : "false");
    parsed_request_append_member(&parsed->echoed, "stream_options", &options);
    parsed_request_append_member(&parsed->echoed, "cache_salt", &parsed->members.values[FIELD_CACHE_SALT]);
    return set_task(parsed, "render");
}

bool parsed_request_read_chat_render(struct parsed_request *parsed, struct error *error) {
    return parsed_request_read_chat(parsed, error) && set_render_task(parsed);
}

bool parsed_request_read_completion_render(struct parsed_request *parsed, struct error *error) {
    return parsed_request_read_completion(parsed, error) && set_render_task(parsed);
}
