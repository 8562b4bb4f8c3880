#include "records/record.h"

#include <inttypes.h>
#include <string.h>

#include "protocol/json_text.h"
#include "protocol/reply.h"
#include "records/logprobs.h"

static void add_prompt(struct prompt_delta *prompt, const struct prompt_piece *piece,
                       const struct tokenizer *tokenizer) {
    if (piece->text_length > 0) {
        buffer_append(&prompt->text, piece->text, piece->text_length);
    }
    tokens_append(&prompt->tokens, piece->tokens, piece->token_count);
    if (piece->views.by_id.is_wanted) {
        logprobs_append_by_id(&prompt->logprobs, piece, tokenizer);
    }
    if (piece->views.echoed.is_wanted) {
        logprobs_append_echoed(&prompt->echo_logprobs, piece, tokenizer);
    }
}

void delta_add(struct delta *delta, const struct output *output, const struct tokenizer *tokenizer) {
    delta->finish = output->finish;
    if (output->result_format) {
        delta->result_format = output->result_format;
        buffer_append_text(&delta->result, output->result);
    } else if (output_is_of_prompt(output)) {
        add_prompt(&delta->prompt, &output->prompt, tokenizer);
    }
    if (!output_has_token(output)) {
        return;
    }
    tokens_push(&delta->tokens, output->token.token);
    delta->reasoning_tokens += output->is_reasoning_token;
    buffer_append(&delta->text, output->text, output->text_length);
    if (output->reasoning_length > 0) {
        buffer_append(&delta->reasoning, output->reasoning, output->reasoning_length);
    }
    tool_calls_append(&delta->calls, &output->calls);
    if (output->top_count != NO_LOGPROBS) {
        logprobs_append_entry(&delta->logprobs, output->token, output->top, output->top_count, tokenizer);
    }
    if (output->stop_string) {
        json_text_append_string(&delta->stop_reason, output->stop_string, output->stop_string_length);
    } else if (output->stop_token >= 0) {
        buffer_format(&delta->stop_reason, "%d", output->stop_token);
    }
}

static void write_delta(struct buffer *out, const struct delta *delta) {
    buffer_append_text(out, ",\"token_ids\":");
    json_text_append_tokens(out, delta->tokens.ids, delta->tokens.count);
    buffer_append_text(out, ",\"text\":");
    json_text_append_string(out, buffer_text(&delta->text), delta->text.length);
    delta_write_prompt(out, delta);
    delta_write_parts(out, delta, true);
    if (delta->reasoning_tokens > 0) {
        buffer_format(out, ",\"reasoning_tokens\":%" PRId64, delta->reasoning_tokens);
    }
    if (delta->logprobs.length > 0) {
        buffer_format(out, ",\"logprobs\":{\"content\":[%s]}", delta->logprobs.data);
    }
    if (delta->finish != FINISH_NONE) {
        json_text_append_member(out, "finish_reason", finish_reason_name(delta->finish));
    }
    if (delta->stop_reason.length > 0) {
        buffer_format(out, ",\"stop_reason\":%s", delta->stop_reason.data);
    }
}

static void write_summary(struct buffer *out, const struct summary *summary) {
    buffer_append_text(out, ",\"done\":true");
    json_text_append_member(out, "model", summary->model);
    json_text_append_member(out, "worker", summary->worker);
    const struct usage *usage = &summary->outcome->usage;
    buffer_format(out,
                  ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
                  ",\"cached_tokens\":%" PRId64 "}",
                  usage->prompt_tokens, usage->completion_tokens, usage->cached_tokens);
    buffer_format(out, ",\"seed\":%" PRId64 ",\"timings\":{\"queue_ms\":%" PRId64 ",\"first_token_ms\":",
                  summary->seed, summary->queue_ms);
    if (summary->first_token_ms < 0) {
        buffer_append_text(out, "null");
    } else {
        buffer_format(out, "%" PRId64, summary->first_token_ms);
    }
    buffer_format(out, ",\"total_ms\":%" PRId64 "}", summary->total_ms);
    reply_write_remarks(out, summary->outcome);
    if (summary->metadata) {
        buffer_format(out, ",\"metadata\":%s", summary->metadata);
    }
}

const char *record_note_name(enum record_note note) {
    static const char *const names[] = {
        [NOTE_ALONE] = "alone", [NOTE_UNPROVEN] = "unproven", [NOTE_RESTART] = "restart"};
    return names[note];
}

/* As input, value, input, value. The exponent keeps the sign of a zero. */
static void write_partial_results(struct buffer *out, const struct partial_results *results) {
    buffer_append_text(out, ",\"" PARTIAL_RESULTS_MEMBER "\":[");
    for (size_t i = 0; i < results->count; i++) {
        buffer_format(out, "%s%d,%.8e", i > 0 ? "," : "", results->items[i].input, results->items[i].value);
    }
    buffer_append_text(out, "]");
}

void record_write(struct buffer *out, const struct record *record) {
    buffer_append_text(out, "{\"id\":");
    json_text_append_string(out, record->id, strlen(record->id));
    json_text_append_member(out, "origin", record->origin);
    buffer_format(out, ",\"attempt\":%" PRId64, record->attempt);
    if (record->resumed) {
        buffer_append_text(out,
                           record->is_orderly ? ",\"resumed\":true,\"orderly\":true" : ",\"resumed\":true");
        buffer_append_text(out, ",\"token_ids\":[],\"text\":\"\"}");
        return;
    }
    buffer_format(out, ",\"seq\":%" PRId64 ",\"index\":%d", record->seq, record->choice);
    write_delta(out, record->delta);
    if (record->note != NOTE_NONE) {
        buffer_format(out, ",\"%s\":true", record_note_name(record->note));
    }
    if (record->fingerprints) {
        buffer_append_text(out, ",\"fingerprints\":");
        fingerprints_write(out, record->fingerprints);
    }
    if (record->partial_results) {
        write_partial_results(out, record->partial_results);
    }
    if (record->error) {
        buffer_format(out, ",\"error\":{\"code\":\"%s\"", error_code_name(record->error->code));
        json_text_append_member(out, "message", record->error->message);
        buffer_append_text(out, "}");
    }
    if (record->prompt_usage) {
        buffer_format(out, ",\"prompt_usage\":{\"prompt_tokens\":%" PRId64 ",\"cached_tokens\":%" PRId64 "}",
                      record->prompt_usage->prompt_tokens, record->prompt_usage->cached_tokens);
    }
    if (record->summary) {
        write_summary(out, record->summary);
    }
    buffer_append_text(out, "}");
}
