/* The routes whose jobs only prepare a prompt. Each job has one answer, which comes whole. */
#include "http/inquiry.h"
#include "protocol/job_json.h"

static bool set_task(struct inquiry *inquiry, const char *task) {
    buffer_format(&inquiry->shared, ",\"task\":\"%s\"", task);
    inquiry->choice_count = 1;
    inquiry->stream = false;
    return true;
}

bool inquiry_read_tokenize(struct inquiry *inquiry, struct error *error) {
    (void)error;
    inquiry_share_members(inquiry, (const char *const[]){NULL});
    return set_task(inquiry, "tokenize");
}

bool inquiry_read_detokenize(struct inquiry *inquiry, struct error *error) {
    (void)error;
    inquiry_share_members(inquiry, (const char *const[]){NULL});
    return set_task(inquiry, "detokenize");
}

bool inquiry_read_count_tokens(struct inquiry *inquiry, struct error *error) {
    return inquiry_read_anthropic(inquiry, error) && set_task(inquiry, "tokenize");
}

static bool set_render_task(struct inquiry *inquiry) {
    struct excerpt options = job_json_member(&inquiry->body, "stream_options");
    buffer_format(&inquiry->echoed, ",\"stream\":%s", inquiry->stream ? "true" : "false");
    inquiry_append_member(&inquiry->echoed, "stream_options", &options);
    inquiry_append_member(&inquiry->echoed, "cache_salt", &inquiry->members.values[FIELD_CACHE_SALT]);
    return set_task(inquiry, "render");
}

bool inquiry_read_chat_render(struct inquiry *inquiry, struct error *error) {
    return inquiry_read_chat(inquiry, error) && set_render_task(inquiry);
}

bool inquiry_read_completion_render(struct inquiry *inquiry, struct error *error) {
    return inquiry_read_completion(inquiry, error) && set_render_task(inquiry);
}
