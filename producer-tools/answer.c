#include "producer-tools/answer.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void show_next_choice(struct answer *answer) {
    int index = ++answer->shown_choice;
    char heading[32];
    snprintf(heading, sizeof heading, "--- choice %d ---\n", index);
    console_end_line(&answer->console);
    console_write_text(&answer->console, heading);
    struct buffer *held = &answer->choices[index].held;
    console_write(&answer->console, held->data, held->length);
    buffer_free(held);
}

static bool later_choice_has_begun(const struct answer *answer) {
    for (int i = answer->shown_choice + 1; i < MAX_CHOICES; i++) {
        if (answer->choices[i].begun) {
            return true;
        }
    }
    return false;
}

static void show_text(struct answer *answer, const struct stream_record *record) {
    if (record->index == answer->shown_choice) {
        console_write(&answer->console, record->text, record->text_length);
    } else {
        buffer_append(&answer->choices[record->index].held, record->text, record->text_length);
    }
    answer->choices[record->index].begun = true;
    answer->choices[record->index].finished |= record->finish_reason != NULL;
    while ((record->done || answer->choices[answer->shown_choice].finished) &&
           later_choice_has_begun(answer)) {
        show_next_choice(answer);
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

static void conclude(struct answer *answer, const struct stream_record *record) {
    console_make_way(&answer->console);
    note_warnings(record);
    struct buffer problem = {0};
    if (stream_record_describe_error(&problem, record)) {
        error_set(&answer->failure, ERROR_INTERNAL, "%s", problem.data);
    } else if (record->finish_reason && strcmp(record->finish_reason, "cancelled") == 0) {
        error_set(&answer->failure, ERROR_INTERNAL, "job %s was cancelled", record->id);
    } else if (answer->place.broken) {
        error_set(&answer->failure, ERROR_INTERNAL, "the answer of job %s may not be whole", record->id);
    } else if (answer->console.is_terminal && isatty(STDERR_FILENO)) {
        note_summary(record);
    }
    buffer_free(&problem);
}

void answer_add(struct answer *answer, const struct stream_record *record) {
    if (!stream_accept(&answer->place, record, &answer->console)) {
        return;
    }
    if (answer->as_json) {
        console_write_json(&answer->console, record->bytes, record->size);
    } else {
        show_text(answer, record);
    }
    if (record->done) {
        conclude(answer, record);
    }
}

void answer_free(struct answer *answer) {
    console_make_way(&answer->console);
    for (int i = 0; i < MAX_CHOICES; i++) {
        buffer_free(&answer->choices[i].held);
    }
}
