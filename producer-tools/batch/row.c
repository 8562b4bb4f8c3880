#include "producer-tools/batch/row.h"

#include <inttypes.h>

#include "base/memory.h"
#include "producer-tools/shared/job_format.h"
#include "protocol/json_text.h"

struct failure {
    enum row_kind kind;
    const char *code;
    const char *message;
    const struct delta *partial; /* the choice that was cut off */
};

static struct failure failure_of(const struct line_info *line_info, struct responder *answer) {
    const struct error *error = &answer->outcome.error;
    if (error->code != ERROR_NONE) {
        return (struct failure){ROW_ERROR, error_code_name(error->code), error->message};
    }
    struct failure failure = {ROW_ANSWER};
    for (size_t i = 0; i < answer->reply.choice_count; i++) {
        const struct delta *choice = &answer->reply.choices[i].gathered;
        if (choice->finish == FINISH_CANCELLED || choice->finish == FINISH_NONE) {
            return (struct failure){ROW_ERROR, "cancelled", "the job was cancelled"};
        }
        if (choice->finish == FINISH_LENGTH && (line_info->has_format || choice->calls.count > 0)) {
            failure = (struct failure){ROW_CUT_OFF, "cut_off", JOB_FORMAT_CUT_OFF, choice};
        }
    }
    return failure;
}

static const char *or_null(const char *json) {
    return json ? json : "null";
}

static void write_error(struct buffer *out, struct failure failure) {
    if (!failure.code) {
        buffer_append_text(out, ",\"error\":null");
        return;
    }
    buffer_format(out, ",\"error\":{\"code\":\"%s\"", failure.code);
    json_text_append_member(out, "message", failure.message);
    if (failure.partial) {
        buffer_append_text(out, ",\"partial\":{\"text\":");
        json_text_append_string(out, buffer_text(&failure.partial->text), failure.partial->text.length);
        delta_write_parts(out, failure.partial, false);
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "}");
}

/* Fails for text that is no JSON, as that of an answer with calls. */
static bool write_as_json(struct buffer *out, const struct buffer *text) {
    struct buffer wrapped = {0};
    buffer_append_text(&wrapped, "{\"text\":");
    buffer_append(&wrapped, buffer_text(text), text->length);
    buffer_append_text(&wrapped, "}");
    struct json_slice object;
    struct json_slice_cursor member = {.container = &object};
    bool is_json = json_slice_scan_object(&object, wrapped.data, wrapped.length, &(struct error){0}) &&
                   object.entries == 1 && json_slice_next(&member);
    if (is_json) {
        json_slice_append_compact(out, &member.value);
    }
    buffer_free(&wrapped);
    return is_json;
}

static void write_choice(struct buffer *out, const struct row_style *style, const struct delta *choice) {
    buffer_append_text(out, "\"text\":");
    if (!style->has_schema || !write_as_json(out, &choice->text)) {
        json_text_append_string(out, buffer_text(&choice->text), choice->text.length);
    }
    delta_write_parts(out, choice, false);
    delta_write_prompt(out, choice);
    json_text_append_member(out, "finish_reason", finish_reason_name(choice->finish));
    if (choice->logprobs.length > 0) {
        buffer_format(out, ",\"logprobs\":{\"content\":[%s]}", choice->logprobs.data);
    }
}

static void write_answer(struct buffer *out, const struct row_style *style, struct responder *answer) {
    const struct reply *reply = &answer->reply;
    write_choice(out, style, &reply->choices[0].gathered);
    if (reply->choice_count > 1) {
        for (size_t i = 0; i < reply->choice_count; i++) {
            buffer_append_text(out, i == 0 ? ",\"choices\":[{" : "},{");
            write_choice(out, style, &reply->choices[i].gathered);
        }
        buffer_append_text(out, "}]");
    }
    const struct usage *usage = &answer->outcome.usage;
    buffer_format(out,
                  ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
                  ",\"cached_tokens\":%" PRId64 "}",
                  usage->prompt_tokens, usage->completion_tokens, usage->cached_tokens);
    reply_write_remarks(out, &answer->outcome);
}

static void write_plain(struct buffer *out, const struct row_style *style, const struct line_info *line_info,
                        struct responder *answer, struct failure failure) {
    buffer_format(out, "\"id\":%s,", or_null(line_info->id));
    if (failure.code) {
        buffer_append_text(out, "\"text\":null,\"finish_reason\":\"error\",\"usage\":null");
    } else {
        write_answer(out, style, answer);
    }
    write_error(out, failure);
    buffer_format(out, ",\"metadata\":%s", or_null(line_info->metadata));
}

static const struct endpoint *endpoint_of(const struct line_info *line_info) {
    return line_info->endpoint
               ? line_info->endpoint
               : endpoint_find(line_info->is_chat ? "/v1/chat/completions" : "/v1/completions");
}

static void write_json(struct buffer *out, const struct row_style *style, const struct line_info *line_info,
                       struct responder *answer, struct failure failure) {
    bool is_plain = !style->is_openai || style->csv;
    buffer_format(out, "{\"line\":%" PRId64 ",", line_info->line);
    if (is_plain) {
        write_plain(out, style, line_info, answer, failure);
    } else {
        buffer_format(out, "\"id\":\"%s\",\"custom_id\":%s", answer->id, or_null(line_info->id));
    }
    if (style->is_openai && failure.code) {
        buffer_append_text(out, ",\"response\":null");
    } else if (style->is_openai) {
        buffer_format(out, ",\"response\":{\"status_code\":200,\"request_id\":\"%s\",\"body\":", answer->id);
        endpoint_of(line_info)->write_whole(out, answer);
        buffer_append_text(out, "}");
    }
    if (!is_plain) {
        write_error(out, failure);
    }
    if (line_info->kept) {
        buffer_format(out, ",\"input\":%s", line_info->kept);
    }
    buffer_append_text(out, "}\n");
}

static void gather(struct responder *answer, const struct result *results, size_t count) {
    if (results[0].stream_decoder.model) {
        free(answer->model);
        answer->head.model = answer->model = memory_copy_text(results[0].stream_decoder.model);
    }
    for (size_t place = 0; place < count && !answer->outcome.error.code; place++) {
        const struct result *result = &results[place];
        size_t first = answer->reply.choice_count;
        for (size_t i = 0; i < result->reply.choice_count; i++) {
            reply_add(&answer->reply, first + i, &result->reply.choices[i].gathered);
        }
        if (result->reply.choice_count == 0) {
            reply_add(&answer->reply, first, &(struct delta){.finish = FINISH_CANCELLED});
        }
        responder_add_outcome(answer, &result->stream_decoder.outcome);
        answer->outcome.error = result->stream_decoder.outcome.error;
        if (answer->outcome.error.code && count > 1) {
            error_prefix(&answer->outcome.error, "prompt[%zu]", place);
        }
    }
}

enum row_kind row_write(struct buffer *out, struct error *cause, const struct row_style *style,
                        const struct line_info *line_info, const struct result *results, size_t count) {
    struct responder plain = {0};
    struct responder *answer = line_info->responder ? line_info->responder : &plain;
    if (!line_info->responder) {
        line_info_begin_responder(&plain, line_info, endpoint_of(line_info), &(struct parsed_request){0},
                                  style->run_name);
    }
    gather(answer, results, count);
    struct failure failure = failure_of(line_info, answer);
    if (failure.code) {
        error_set(cause, ERROR_SETUP, "line %" PRId64 ": %s: %s", line_info->line, failure.code,
                  failure.message);
    }
    struct buffer json = {0};
    write_json(style->csv ? &json : out, style, line_info, answer, failure);
    if (style->csv) {
        csv_rows_write(out, style->csv, &json);
    }
    buffer_free(&json);
    responder_free(&plain);
    return failure.kind;
}
