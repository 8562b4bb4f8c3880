#include "records/history.h"

#include "base/memory.h"

struct choice_progress *history_choice(struct history *history, size_t choice) {
    if (choice >= history->choice_count) {
        struct choice_progress *choices = memory_new(choice + 1, sizeof *choices);
        for (size_t i = 0; i < history->choice_count; i++) {
            choices[i] = history->choices[i];
        }
        free(history->choices);
        history->choices = choices;
        history->choice_count = choice + 1;
    }
    return &history->choices[choice];
}

static void add_tokens(struct history *history, const struct stream_record *record, int64_t timestamp_ms) {
    if (record->index < 0 || record->index >= MAX_CHOICES) {
        history->has_bad_choice = true;
        return;
    }
    struct choice_progress *choice = history_choice(history, record->index);
    const json_t *ids = json_object_get(record->root, "token_ids");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        tokens_push(&choice->tokens, (int32_t)json_integer_value(json_array_get(ids, i)));
    }
    choice->prompt_bytes += json_string_length(json_object_get(record->root, "prompt_text"));
    choice->prompt_tokens += json_array_size(json_object_get(record->root, "prompt_token_ids"));
    if (record->finish_reason) {
        choice->finished = true;
    }
    if (history->first_token_ms == 0 && json_array_size(ids) > 0) {
        history->first_token_ms = timestamp_ms;
    }
}

void history_set_partials_source(struct history *history, const struct fingerprints *fingerprints) {
    if (fingerprints_other_model(&history->partials_source, fingerprints) ||
        !fingerprints_have_same_arithmetic(&history->partials_source, fingerprints)) {
        partial_results_free(&history->partial_results);
    }
    history->partials_source = *fingerprints;
}

static void add_partial_results(struct history *history, const json_t *pairs, const json_t *object) {
    struct fingerprints fingerprints = fingerprints_read(object);
    history_set_partials_source(history, &fingerprints);
    for (size_t i = 0; i + 1 < json_array_size(pairs); i += 2) {
        float value = (float)json_number_value(json_array_get(pairs, i + 1));
        int input = (int)json_integer_value(json_array_get(pairs, i));
        partial_results_add(&history->partial_results,
                            &(struct partial_result){input, .values = &value, .count = 1});
    }
}

static enum record_note note_of(const json_t *record) {
    enum record_note note = NOTE_COUNT - 1;
    while (note != NOTE_NONE && !json_is_true(json_object_get(record, record_note_name(note)))) {
        note--;
    }
    return note;
}

bool history_add(struct history *history, const struct stream_record *record, int64_t timestamp_ms) {
    if (!reader_rule_accept(&history->rule, record->attempt, record->seq, record->done)) {
        return false;
    }
    if (record->seq == SEQ_NONE) {
        history->takeovers += !json_is_true(json_object_get(record->root, "orderly"));
        return true;
    }
    enum record_note note = note_of(record->root);
    if (note == NOTE_RESTART) {
        history_restart(history);
        return true;
    }
    const json_t *pairs = json_object_get(record->root, PARTIAL_RESULTS_MEMBER);
    if (pairs) {
        add_partial_results(history, pairs, json_object_get(record->root, "fingerprints"));
        return true;
    }
    if (note == NOTE_ALONE) {
        history->runs_alone++;
        history->isolations++;
    } else if (note == NOTE_NONE) {
        history->takeovers = 0;
        history->runs_alone = 0;
    }
    add_tokens(history, record, timestamp_ms);
    const json_t *object = json_object_get(record->root, "fingerprints");
    if (object) {
        struct fingerprints fingerprints = fingerprints_read(object);
        history_add_fingerprints(history, &fingerprints);
    }
    return true;
}

void history_add_fingerprints(struct history *history, const struct fingerprints *fingerprints) {
    history->is_inexact |=
        history->has_fingerprints && !fingerprints_have_same_arithmetic(&history->fingerprints, fingerprints);
    history->has_fingerprints = true;
    history->fingerprints = *fingerprints;
}

void history_restart(struct history *history) {
    choice_progress_free(history->choices, (int)history->choice_count);
    partial_results_free(&history->partial_results);
    *history = (struct history){
        .rule = history->rule,
        .isolations = history->isolations,
        .takeovers = history->takeovers,
        .runs_alone = history->runs_alone,
    };
    history->rule.gap_count = 0;
}

bool history_has_output(const struct history *history) {
    bool has_output = false;
    for (size_t i = 0; i < history->choice_count; i++) {
        has_output |= choice_progress_size(&history->choices[i]) > 0 || history->choices[i].finished;
    }
    return has_output;
}

void history_free(struct history *history) {
    choice_progress_free(history->choices, (int)history->choice_count);
    partial_results_free(&history->partial_results);
    *history = (struct history){0};
}
