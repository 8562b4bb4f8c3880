#include "tokenizer/detokenizer.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/pipeline.h"

/* The well-formed characters of UTF-8. Every byte after the second is from 0x80 to 0xBF. */
static const struct form {
    uint8_t first_low;
    uint8_t first_high;
    uint8_t second_low;
    uint8_t second_high;
    size_t size;
} FORMS[] = {
    {0x00, 0x7F, 0x00, 0x00, 1}, {0xC2, 0xDF, 0x80, 0xBF, 2}, {0xE0, 0xE0, 0xA0, 0xBF, 3},
    {0xE1, 0xEC, 0x80, 0xBF, 3}, {0xED, 0xED, 0x80, 0x9F, 3}, {0xEE, 0xEF, 0x80, 0xBF, 3},
    {0xF0, 0xF0, 0x90, 0xBF, 4}, {0xF1, 0xF3, 0x80, 0xBF, 4}, {0xF4, 0xF4, 0x80, 0x8F, 4},
};

struct detokenizer {
    const struct tokenizer *tokenizer;
    bool skip_special_tokens;
    bool at_first_token;
    int strips_left;
    struct buffer held; /* the start of a character; with byte fallback, a whole run of byte tokens */
};

static bool is_shown(const struct detokenizer *detokenizer, int32_t token) {
    const struct vocabulary *vocabulary = &detokenizer->tokenizer->vocabulary;
    return vocabulary_has(vocabulary, token) &&
           !(detokenizer->skip_special_tokens && vocabulary->entries[token].is_special);
}

struct detokenizer *detokenizer_new(const struct tokenizer *tokenizer, const struct tokens *prompt,
                                    bool skip_special_tokens) {
    struct detokenizer *detokenizer = memory_new(1, sizeof *detokenizer);
    detokenizer->tokenizer = tokenizer;
    detokenizer->skip_special_tokens = skip_special_tokens;
    detokenizer->at_first_token = true;
    for (size_t i = 0; i < prompt->count && detokenizer->at_first_token; i++) {
        detokenizer->at_first_token = !is_shown(detokenizer, prompt->ids[i]);
    }
    detokenizer->strips_left = detokenizer->at_first_token ? tokenizer->decoder.strip_count : 0;
    return detokenizer;
}

void detokenizer_free(struct detokenizer *detokenizer) {
    if (detokenizer) {
        buffer_free(&detokenizer->held);
        free(detokenizer);
    }
}

static void emit(struct detokenizer *detokenizer, struct buffer *out, const char *text, size_t length) {
    for (; length > 0 && detokenizer->strips_left > 0; detokenizer->strips_left--) {
        if (*text != detokenizer->tokenizer->decoder.stripped) {
            detokenizer->strips_left = 0;
            break;
        }
        text++;
        length--;
    }
    buffer_append(out, text, length);
}

/* How many of the bytes, at least one, could begin a character; `size` is what it would have in all, or 0. */
static size_t measure_character(size_t *size, const uint8_t *bytes, size_t length) {
    *size = 0;
    for (const struct form *form = FORMS; form < FORMS + COUNT_OF(FORMS); form++) {
        if (bytes[0] < form->first_low || bytes[0] > form->first_high) {
            continue;
        }
        *size = form->size;
        size_t count = 1;
        while (count < MIN(length, form->size) && bytes[count] >= (count == 1 ? form->second_low : 0x80) &&
               bytes[count] <= (count == 1 ? form->second_high : 0xBF)) {
            count++;
        }
        return count;
    }
    return 1;
}

/* The start of a character that never ends becomes one U+FFFD, however many bytes it has. */
static void settle_characters(struct detokenizer *detokenizer, struct buffer *out, bool at_end) {
    struct buffer *held = &detokenizer->held;
    for (size_t at = 0; at < held->length;) {
        size_t size;
        size_t count = measure_character(&size, (const uint8_t *)held->data + at, held->length - at);
        if (count == size) {
            emit(detokenizer, out, held->data + at, count);
        } else if (count < size && at + count == held->length && !at_end) {
            memmove(held->data, held->data + at, count);
            buffer_truncate(held, count);
            return;
        } else {
            emit(detokenizer, out, REPLACEMENT_CHARACTER, strlen(REPLACEMENT_CHARACTER));
        }
        at += count;
    }
    buffer_truncate(held, 0);
}

/* One stray byte turns every byte of its run into U+FFFD, so none is final before the run ends. */
static void settle_byte_run(struct detokenizer *detokenizer, struct buffer *out) {
    struct buffer *held = &detokenizer->held;
    if (text_is_valid(held->data, held->length)) {
        emit(detokenizer, out, held->data, held->length);
    } else {
        for (size_t i = 0; i < held->length; i++) {
            emit(detokenizer, out, REPLACEMENT_CHARACTER, strlen(REPLACEMENT_CHARACTER));
        }
    }
    buffer_truncate(held, 0);
}

void detokenizer_push(struct detokenizer *detokenizer, struct buffer *out, int32_t token) {
    if (!is_shown(detokenizer, token)) {
        return;
    }
    const struct decoder *decoder = &detokenizer->tokenizer->decoder;
    struct piece spelling = vocabulary_spelling(&detokenizer->tokenizer->vocabulary, token);
    bool extends_run = decoder_is_fallback_byte(decoder, spelling);
    if (decoder->byte_fallback && !extends_run) {
        settle_byte_run(detokenizer, out);
    }
    decoder_append(decoder, &detokenizer->held, spelling, detokenizer->at_first_token);
    detokenizer->at_first_token = false;
    if (!extends_run) {
        settle_characters(detokenizer, out, false);
    }
}

void detokenizer_finish(struct detokenizer *detokenizer, struct buffer *out) {
    if (detokenizer->tokenizer->decoder.byte_fallback) {
        settle_byte_run(detokenizer, out);
    } else {
        settle_characters(detokenizer, out, true);
    }
}
