#include "service/token_rules.h"

#include <string.h>

#include "answer/call_forms.h"
#include "answer/thinking.h"

static bool encode(struct tokens *out, const char *text, size_t length, const struct tokenizer *tokenizer,
                   struct error *error) {
    out->count = 0;
    return tokenizer_encode(tokenizer, out, &(struct encoding){.text = text, .length = length}, error);
}

/* As it is tokenized at the start of a text, and after a space. */
static bool ban_word(struct bans *bans, const struct buffer *word, const struct tokenizer *tokenizer,
                     struct error *error) {
    size_t spaces = strspn(word->data, " ");
    size_t start = spaces < word->length ? spaces : 0;
    struct buffer spaced = {0};
    buffer_append_text(&spaced, " ");
    buffer_append(&spaced, word->data + start, word->length - start);
    struct tokens tokens = {0};
    bool encoded = true;
    for (size_t skipped = 0; encoded && skipped <= 1; skipped++) {
        encoded = encode(&tokens, spaced.data + skipped, spaced.length - skipped, tokenizer, error);
        if (tokens.count > 0) {
            bans_add_run(bans, tokens.ids, tokens.count, false);
        }
    }
    tokens_free(&tokens);
    buffer_free(&spaced);
    return encoded;
}

bool token_rules_resolve_bans(struct request *request, const struct preparer *preparer, struct error *error) {
    const struct bans *models = &preparer->defaults.bans;
    struct bans *bans = &request->job->bans;
    bans->ngram_size = models->ngram_size;
    tokens_append(&bans->at_start, models->at_start.ids, models->at_start.count);
    for (size_t i = 0; i < models->run_count; i++) {
        bans_add_run(bans, models->runs[i].tokens.ids, models->runs[i].tokens.count, true);
    }
    for (size_t i = 0; i < request->bad_word_count; i++) {
        if (!ban_word(bans, &request->bad_words[i], preparer->tokenizer, error)) {
            return error_prefix(error, "bad_words[%zu]", i);
        }
    }
    return true;
}

static bool contains(const struct buffer *string, const char *marker) {
    return memmem(string->data, string->length, marker, strlen(marker)) != NULL;
}

static bool names_marker(const struct buffer *string, const struct constraints *constraints) {
    bool names = constraints->thinking != THINKING_NONE &&
                 (contains(string, THINK_OPEN) || contains(string, THINK_CLOSE));
    for (size_t i = 0; constraints->form && constraints->form->markers[i]; i++) {
        names |= contains(string, constraints->form->markers[i]);
    }
    return names;
}

/* Returns whether there are any. */
static bool note_special_tokens(struct stopping *stopping, const struct tokens *tokens,
                                const struct tokenizer *tokenizer) {
    bool has_any = false;
    for (size_t i = 0; i < tokens->count; i++) {
        bool is_special = tokenizer_is_special(tokenizer, tokens->ids[i]);
        if (is_special && !stopping_names(stopping, tokens->ids[i])) {
            tokens_push(&stopping->named_tokens, tokens->ids[i]);
        }
        has_any |= is_special;
    }
    return has_any;
}

bool token_rules_sort_stop_strings(struct job *job, const struct tokenizer *tokenizer, struct error *error) {
    struct stopping *stopping = &job->stopping;
    struct tokens tokens = {0};
    bool encoded = true;
    for (size_t i = 0; encoded && i < stopping->string_count; i++) {
        struct buffer string = stopping->strings[i];
        encoded = encode(&tokens, string.data, string.length, tokenizer, error);
        if (note_special_tokens(stopping, &tokens, tokenizer) || names_marker(&string, &job->constraints)) {
            stopping->strings[i] = stopping->strings[stopping->raw_string_count];
            stopping->strings[stopping->raw_string_count++] = string;
        }
    }
    tokens_free(&tokens);
    return encoded || error_prefix(error, "stop");
}
