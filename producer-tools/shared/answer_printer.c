#include "producer-tools/shared/answer_printer.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "producer-tools/shared/job_format.h"
#include "protocol/tool_calls.h"

static void show_reasoning(struct answer_printer *printer, struct shown_choice *choice) {
    const struct buffer *reasoning = &choice->reasoning;
    if (reasoning->length > 0) {
        console_flush(&printer->console, &(struct error){0});
        console_aside(reasoning->data, reasoning->length);
        printer->in_reasoning_line = reasoning->data[reasoning->length - 1] != '\n';
    }
    if (printer->in_reasoning_line && (choice->text.length > 0 || choice->finished)) {
        console_aside("\n", 1);
        printer->in_reasoning_line = false;
    }
    buffer_free(&choice->reasoning);
}

static void show_calls(struct console *console, struct tool_calls *calls) {
    for (size_t i = 0; i < calls->count; i++) {
        struct buffer json = {0};
        tool_call_write(&json, &calls->items[i], false);
        console_end_line(console);
        console_write_json(console, json.data, json.length);
        buffer_free(&json);
    }
    tool_calls_free(calls);
}

static void show_choice(struct answer_printer *printer) {
    struct shown_choice *choice = &printer->choices[printer->shown_choice];
    show_reasoning(printer, choice);
    console_write(&printer->console, choice->text.data, choice->text.length);
    buffer_free(&choice->text);
    if (choice->finished) {
        show_calls(&printer->console, &choice->calls);
    }
}

static void show_next_choice(struct answer_printer *printer) {
    char heading[32];
    snprintf(heading, sizeof heading, "--- choice %d ---\n", ++printer->shown_choice);
    console_end_line(&printer->console);
    console_write_text(&printer->console, heading);
    show_choice(printer);
}

static bool later_choice_has_begun(const struct answer_printer *printer) {
    for (int i = printer->shown_choice + 1; i < MAX_CHOICES; i++) {
        if (printer->choices[i].begun) {
            return true;
        }
    }
    return false;
}

static void show_text(struct answer_printer *printer, const struct stream_record *record) {
    struct shown_choice *choice = &printer->choices[record->index];
    if (record->reasoning) {
        buffer_append(&choice->reasoning, record->reasoning, record->reasoning_length);
    }
    const json_t *echo = json_object_get(record->root, "prompt_text");
    buffer_append(&choice->text, json_string_value(echo), json_string_length(echo));
    buffer_append(&choice->text, record->text, record->text_length);
    tool_calls_read(&choice->calls, record->root);
    choice->begun = true;
    choice->finished |= record->finish_reason != NULL;
    show_choice(printer);
    while ((record->done || printer->choices[printer->shown_choice].finished) &&
           later_choice_has_begun(printer)) {
        show_next_choice(printer);
    }
}

static void note_warnings(const struct stream_record *record) {
    size_t index;
    json_t *warning;
    json_array_foreach (json_object_get(record->root, "warnings"), index, warning) {
        if (json_is_string(warning)) {
            console_note("warning: %s", json_string_value(warning));
        }
    }
    if (json_is_false(json_object_get(record->root, "exact"))) {
        console_note("warning: the answer is not exact: a worker with other arithmetic continued it");
    }
}

static void note_summary(const struct stream_record *record) {
    json_int_t tokens;
    double total_ms;
    const char *reason;
    if (json_unpack(record->root, "{s:{s:I}, s:{s:F}, s:s}", "usage", "completion_tokens", &tokens, "timings",
                    "total_ms", &total_ms, "finish_reason", &reason) == 0) {
        console_note("%lld tokens in %.2f s (%s)", tokens, total_ms / 1000, reason);
    }
}

static void conclude(struct answer_printer *printer, const struct stream_record *record) {
    console_make_way(&printer->console);
    note_warnings(record);
    struct buffer problem = {0};
    if (stream_text_append_error(&problem, record)) {
        error_set(&printer->failure, ERROR_INTERNAL, "%s", problem.data);
    } else if (record->finish_reason && strcmp(record->finish_reason, "cancelled") == 0) {
        error_set(&printer->failure, ERROR_INTERNAL, "job %s was cancelled", record->id);
    } else if (printer->rule.gap_count > 0) {
        error_set(&printer->failure, ERROR_INTERNAL, "the answer of job %s may not be whole", record->id);
    } else if (printer->is_cut_off) {
        error_set(&printer->failure, ERROR_INTERNAL, "cut_off: %s", JOB_FORMAT_CUT_OFF);
    } else if (printer->console.is_terminal && isatty(STDERR_FILENO)) {
        note_summary(record);
    }
    buffer_free(&problem);
}

void answer_printer_add(struct answer_printer *printer, const struct stream_record *record) {
    if (!stream_text_accept(&printer->rule, record, &printer->console)) {
        return;
    }
    printer->has_format |= json_array_size(json_object_get(record->root, "tool_calls")) > 0;
    printer->is_cut_off |=
        printer->has_format && record->finish_reason && strcmp(record->finish_reason, "length") == 0;
    if (printer->as_json) {
        console_write_json(&printer->console, record->bytes, record->size);
    } else {
        show_text(printer, record);
    }
    if (record->done) {
        conclude(printer, record);
    }
}

void answer_printer_free(struct answer_printer *printer) {
    console_make_way(&printer->console);
    for (int i = 0; i < MAX_CHOICES; i++) {
        buffer_free(&printer->choices[i].reasoning);
        buffer_free(&printer->choices[i].text);
        tool_calls_free(&printer->choices[i].calls);
    }
}
