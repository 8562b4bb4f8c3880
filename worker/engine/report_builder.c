#include "engine/report_builder.h"

#include "base/memory.h"

static void append_output(struct report_builder *builder, const struct engine_output *output) {
    struct engine_report *report = &builder->report;
    report->outputs =
        memory_grow(report->outputs, &builder->output_capacity, report->output_count + 1, sizeof *output);
    report->outputs[report->output_count++] = *output;
}

void report_add_output(struct report_builder *builder, uint64_t handle, const struct output *output) {
    struct output copy = *output;
    copy.text = memory_copy(output->text, output->text_length);
    copy.reasoning =
        output->reasoning_length > 0 ? memory_copy(output->reasoning, output->reasoning_length) : NULL;
    copy.calls = (struct tool_calls){0};
    tool_calls_append(&copy.calls, &output->calls);
    copy.top =
        output->top_count > 0 ? memory_copy(output->top, output->top_count * sizeof *output->top) : NULL;
    if (output->partial.values) {
        copy.partial.values = memory_copy(output->partial.values, output->partial.count * sizeof(float));
    }
    if (output->prompt.logprobs) {
        copy.prompt.logprobs = memory_copy(output->prompt.logprobs, sizeof *output->prompt.logprobs);
        copy.prompt.tokens = &copy.prompt.logprobs->sampled.token;
    }
    if (output->stop_string) {
        copy.stop_string = memory_copy(output->stop_string, output->stop_string_length);
    }
    append_output(builder, &(struct engine_output){.handle = handle, .output = copy});
}

void report_add_error(struct report_builder *builder, uint64_t handle, const struct error *error) {
    append_output(builder,
                  &(struct engine_output){.handle = handle, .error = memory_copy(error, sizeof *error)});
}

void report_add_event(struct report_builder *builder, const struct cache_event *event, int block_size) {
    struct engine_report *report = &builder->report;
    struct cache_event copy = *event;
    copy.salt = buffer_copy(&event->salt);
    if (event->tokens) {
        copy.tokens = memory_copy(event->tokens, block_size * sizeof *event->tokens);
    }
    report->events =
        memory_grow(report->events, &builder->event_capacity, report->event_count + 1, sizeof copy);
    report->events[report->event_count++] = copy;
}

void report_add_reply(struct report_builder *builder, const struct prefix_reply *reply) {
    struct engine_report *report = &builder->report;
    report->replies =
        memory_grow(report->replies, &builder->reply_capacity, report->reply_count + 1, sizeof *reply);
    report->replies[report->reply_count++] = *reply;
}

struct engine_report *report_finish(struct report_builder *builder) {
    struct engine_report *report = memory_copy(&builder->report, sizeof *report);
    *builder = (struct report_builder){0};
    return report;
}

void engine_report_free(struct engine_report *report) {
    for (size_t i = 0; i < report->output_count; i++) {
        struct engine_output *entry = &report->outputs[i];
        free((void *)entry->output.text);
        free((void *)entry->output.reasoning);
        tool_calls_free(&entry->output.calls);
        free((void *)entry->output.top);
        free((void *)entry->output.stop_string);
        free((void *)entry->output.partial.values);
        free((void *)entry->output.prompt.logprobs);
        free((void *)entry->error);
    }
    for (size_t i = 0; i < report->event_count; i++) {
        free((void *)report->events[i].tokens);
        buffer_free(&report->events[i].salt);
    }
    for (size_t i = 0; i < report->reply_count; i++) {
        buffer_free(&report->replies[i].bytes);
    }
    free(report->replies);
    free(report->outputs);
    free(report->events);
    free(report);
}
