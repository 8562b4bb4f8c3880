#include "protocol/history.h"

#include <stdio.h>
#include <string.h>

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

static bool differs(const json_t *fingerprints, const char *name, const char *ours) {
    const char *theirs = json_string_value(json_object_get(fingerprints, name));
    return theirs && strcmp(theirs, ours) != 0;
}

static void add_tokens(struct history *history, const json_t *record, int64_t timestamp_ms) {
    json_int_t index = json_integer_value(json_object_get(record, "index"));
    if (index < 0 || index >= MAX_CHOICES) {
        history->has_bad_choice = true;
        return;
    }
    struct choice_progress *choice = history_choice(history, index);
    const json_t *ids = json_object_get(record, "token_ids");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        tokens_push(&choice->tokens, (int32_t)json_integer_value(json_array_get(ids, i)));
    }
    if (json_object_get(record, "finish_reason")) {
        choice->finished = true;
    }
    if (history->first_token_ms == 0 && json_array_size(ids) > 0) {
        history->first_token_ms = timestamp_ms;
    }
}

void history_add(struct history *history, const json_t *record, int64_t timestamp_ms,
                 const struct fingerprints *ours) {
    if (!reader_rule_accept_json(&history->rule, record)) {
        return;
    }
    if (json_is_true(json_object_get(record, "resumed"))) {
        history->takeovers++;
        return;
    }
    if (json_is_true(json_object_get(record, "alone"))) {
        history->runs_alone++;
        history->trials++;
    } else {
        history->takeovers = 0;
        history->runs_alone = 0;
    }
    add_tokens(history, record, timestamp_ms);

    const json_t *fingerprints = json_object_get(record, "fingerprints");
    history->other_weights |= differs(fingerprints, "weights", ours->weights);
    history->other_tokenizer |= differs(fingerprints, "tokenizer", ours->tokenizer);
    if (fingerprints) {
        const char *adapter = json_string_value(json_object_get(fingerprints, "adapter"));
        history->has_fingerprints = true;
        snprintf(history->adapter, sizeof history->adapter, "%s", adapter ? adapter : "");
    }
}

void history_free(struct history *history) {
    for (size_t i = 0; i < history->choice_count; i++) {
        tokens_free(&history->choices[i].tokens);
    }
    free(history->choices);
    *history = (struct history){0};
}
