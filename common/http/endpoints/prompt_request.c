/* The routes whose jobs only prepare a prompt. Each job has one answer, which comes whole. */
#include "http/endpoints/parsed_request.h"
#include "protocol/job_json.h"

static bool set_task(struct parsed_request *parsed_request, const char *task) {
    buffer_format(&parsed_request->shared, ",\"task\":\"%s\"", task);
    parsed_request->choice_count = 1;
    parsed_request->stream = false;
    return true;
}

bool parsed_request_read_tokenize(struct parsed_request *parsed_request, struct error *error) {
    (void)error;
    parsed_request_share_members(parsed_request, (const char *const[]){NULL});
    return set_task(parsed_request, "tokenize");
}

bool parsed_request_read_detokenize(struct parsed_request *parsed_request, struct error *error) {
    (void)error;
    parsed_request_share_members(parsed_request, (const char *const[]){NULL});
    return set_task(parsed_request, "detokenize");
}

bool parsed_request_read_count_tokens(struct parsed_request *parsed_request, struct error *error) {
    return parsed_request_read_anthropic(parsed_request, error) && set_task(parsed_request, "tokenize");
}

static bool set_render_task(struct parsed_request *parsed_request) {
    struct json_slice options = job_json_member(&parsed_request->body, "stream_options");
    buffer_format(&parsed_request->echoed, ",\"stream\":%s", parsed_request->stream ? "true" : "false");
    parsed_request_append_member(&parsed_request->echoed, "stream_options", &options);
    parsed_request_append_member(&parsed_request->echoed, "cache_salt",
                                 &parsed_request->members.values[FIELD_CACHE_SALT]);
    return set_task(parsed_request, "render");
}

bool parsed_request_read_chat_render(struct parsed_request *parsed_request, struct error *error) {
    return parsed_request_read_chat(parsed_request, error) && set_render_task(parsed_request);
}

bool parsed_request_read_completion_render(struct parsed_request *parsed_request, struct error *error) {
    return parsed_request_read_completion(parsed_request, error) && set_render_task(parsed_request);
}
