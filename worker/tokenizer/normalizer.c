#include "tokenizer/normalizer.h"

#include <limits.h>
#include <string.h>
#include <sys/param.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "tokenizer/component.h"
#include "tokenizer/unicode.h"

enum {
    LONGEST_DECOMPOSITION = 18
};

struct characters {
    int32_t *items;
    size_t count;
    size_t capacity;
};

/* NFC and NFKC need a bit for each code point that they may change or join to another. The caller frees it.
 * Unicode never changes the normal forms of what it has assigned, so for these any utf8proc will do. */
static uint8_t *nfc_new_bitmap(void) {
    uint8_t *bitmap = memory_new(UNICODE_END / CHAR_BIT, 1);
    for (size_t run = 0; run < UNICODE_RUN_COUNT; run++) {
        for (int32_t character = unicode_run_start(run);
             UNICODE_RUNS[run] & UNICODE_NORMALIZED && character < unicode_run_end(run); character++) {
            setbit(bitmap, character);
        }
    }
    return bitmap;
}

static bool is_normalized(const uint8_t *bitmap, int32_t character) {
    return isset(bitmap, character);
}

/* The length of the first segment that can be normalized by itself. It has only characters that normal forms
 * leave alone, or none of them. */
static size_t nfc_segment_length(const uint8_t *bitmap, struct piece piece) {
    size_t length = 0;
    bool normalizes = is_normalized(bitmap, piece_next(piece, &length));
    for (size_t at = length; at < piece.length; length = at) {
        int32_t character = piece_next(piece, &at);
        if (character < 0x80 || is_normalized(bitmap, character) != normalizes) {
            break;
        }
    }
    return length;
}

static int combining_class(int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

/* A stable counting sort: utf8proc's own ordering takes quadratic time on a long run of marks. */
static void sort_marks(int32_t *marks, size_t count) {
    size_t starts[UINT8_MAX + 2] = {0};
    int32_t *unsorted = memory_copy(marks, count * sizeof *marks);
    for (size_t i = 0; i < count; i++) {
        starts[combining_class(unsorted[i]) + 1]++;
    }
    for (size_t i = 1; i < COUNT_OF(starts); i++) {
        starts[i] += starts[i - 1];
    }
    for (size_t i = 0; i < count; i++) {
        marks[starts[combining_class(unsorted[i])]++] = unsorted[i];
    }
    free(unsorted);
}

static void order_marks(struct characters *characters) {
    size_t start = 0;
    for (size_t end = 0; end <= characters->count; end++) {
        if (end == characters->count || combining_class(characters->items[end]) == 0) {
            if (end - start > 1) {
                sort_marks(characters->items + start, end - start);
            }
            start = end + 1;
        }
    }
}

/* Appends the normal form of one such segment: NFKC with `compatibility`, else NFC. */
static void nfc_append_segment(struct buffer *out, const uint8_t *bitmap, struct piece segment,
                               bool compatibility) {
    if (segment.length == 1 || !is_normalized(bitmap, piece_next(segment, &(size_t){0}))) {
        buffer_append(out, segment.text, segment.length);
        return;
    }
    utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE | (compatibility ? UTF8PROC_COMPAT : 0);
    struct characters characters = {0};
    for (size_t at = 0; at < segment.length;) {
        characters.items = memory_grow(characters.items, &characters.capacity,
                                       characters.count + LONGEST_DECOMPOSITION + 1, sizeof(int32_t));
        characters.count +=
            utf8proc_decompose_char(piece_next(segment, &at), characters.items + characters.count,
                                    LONGEST_DECOMPOSITION, options, NULL);
    }
    order_marks(&characters);
    buffer_append(out, characters.items, utf8proc_reencode(characters.items, characters.count, options));
    free(characters.items);
}

/* One step's output, in the making. */
struct rewriting {
    const struct normalizer_step *step;
    struct pattern_scratch *scratch;
    struct buffer text;
    struct buffer from_user; /* stays empty if the input has no marks */
};

struct normalizer_step {
    bool (*apply)(struct rewriting *rewriting, struct piece piece);
    struct pattern *pattern;
    struct piece content;
    uint8_t *bitmap; /* from nfc_new_bitmap */
    bool compatibility;
};

/* Sets the `from_user` flags of the text that has just replaced `source`. Their common prefix keeps its
 * flags, and the rest is the user's if any of the source was. */
static void carry_marks(struct rewriting *rewriting, struct piece source) {
    if (!source.from_user) {
        return;
    }
    const char *written = buffer_text(&rewriting->text) + rewriting->from_user.length;
    size_t length = rewriting->text.length - rewriting->from_user.length;
    char *marks = buffer_extend(&rewriting->from_user, length);
    memset(marks, piece_has_user_text(source), length);
    for (size_t i = 0; i < MIN(length, source.length) && written[i] == source.text[i]; i++) {
        marks[i] = source.from_user[i];
    }
}

static void write_in_place_of(struct rewriting *rewriting, struct piece source, struct piece text) {
    buffer_append(&rewriting->text, text.text, text.length);
    carry_marks(rewriting, source);
}

static bool apply_prepend(struct rewriting *rewriting, struct piece piece) {
    write_in_place_of(rewriting, piece_slice(piece, 0, 0), rewriting->step->content);
    write_in_place_of(rewriting, piece, piece);
    return true;
}

static bool replace_part(void *context, struct piece part, bool is_match) {
    struct rewriting *rewriting = context;
    write_in_place_of(rewriting, part, is_match ? rewriting->step->content : part);
    return true;
}

static bool apply_replace(struct rewriting *rewriting, struct piece piece) {
    return pattern_scan(rewriting->step->pattern, rewriting->scratch, piece, replace_part, rewriting);
}

static bool apply_compose(struct rewriting *rewriting, struct piece piece) {
    while (piece.length > 0) {
        struct piece segment = piece_slice(piece, 0, nfc_segment_length(rewriting->step->bitmap, piece));
        nfc_append_segment(&rewriting->text, rewriting->step->bitmap, segment,
                           rewriting->step->compatibility);
        carry_marks(rewriting, segment);
        piece = piece_slice(piece, segment.length, piece.length);
    }
    return true;
}

static bool add_step(struct normalizer *normalizer, struct normalizer_step step) {
    normalizer->steps =
        memory_grow(normalizer->steps, &normalizer->capacity, normalizer->count + 1, sizeof step);
    normalizer->steps[normalizer->count++] = step;
    return true;
}

static bool read_prepend(void *normalizer, json_t *component, struct error *error) {
    struct normalizer_step step = {.apply = apply_prepend};
    return component_unpack(component, error, "{s:s%}", "prepend", &step.content.text,
                            &step.content.length) &&
           add_step(normalizer, step);
}

static bool read_replace(void *normalizer, json_t *component, struct error *error) {
    struct normalizer_step step = {.apply = apply_replace};
    if (!component_unpack(component, error, "{s:s%}", "content", &step.content.text, &step.content.length)) {
        return false;
    }
    step.pattern = pattern_read(component, error);
    return step.pattern && add_step(normalizer, step);
}

static bool read_compose(void *normalizer, json_t *component, struct error *error) {
    (void)error;
    bool compatibility = strcmp(json_string_value(json_object_get(component, "type")), "NFKC") == 0;
    return add_step(normalizer, (struct normalizer_step){.apply = apply_compose,
                                                         .bitmap = nfc_new_bitmap(),
                                                         .compatibility = compatibility});
}

static const struct component_type TYPES[] = {
    {"NFC", read_compose},
    {"NFKC", read_compose},
    {"Prepend", read_prepend},
    {"Replace", read_replace},
    {NULL},
};

bool normalizer_read(struct normalizer *normalizer, json_t *settings, struct error *error) {
    static const struct component_family family = {"normalizer", "normalizers", TYPES};
    return component_read_all(normalizer, settings, &family, error);
}

static void rewriting_free(struct rewriting *rewriting) {
    buffer_free(&rewriting->text);
    buffer_free(&rewriting->from_user);
}

bool normalizer_run(const struct normalizer *normalizer, struct pattern_scratch *scratch, struct piece piece,
                    struct piece_sink sink) {
    struct rewriting latest = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < normalizer->count && piece.length > 0; i++) {
        struct rewriting next = {.step = &normalizer->steps[i], .scratch = scratch};
        ok = next.step->apply(&next, piece);
        rewriting_free(&latest);
        latest = next;
        piece = (struct piece){latest.text.data, latest.text.length, latest.from_user.data, piece.at_start};
    }
    ok = ok && (piece.length == 0 || sink.take(sink.context, piece));
    rewriting_free(&latest);
    return ok;
}

void normalizer_free(struct normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++) {
        pattern_free(normalizer->steps[i].pattern);
        free(normalizer->steps[i].bitmap);
    }
    free(normalizer->steps);
}
