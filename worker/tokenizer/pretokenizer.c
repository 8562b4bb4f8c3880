#include "tokenizer/pretokenizer.h"

#include <string.h>

#include "base/memory.h"
#include "hub/word_patterns.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/component.h"

/* The library's Digits step has Unicode 17, and so some numbers that its patterns lack. */
static const char DIGITS[] = "[\\p{N}\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]";

/* What a split does with its pattern's matches. */
struct behavior {
    const char *name;
    bool joins[2][2]; /* whether two neighbours stay together, by [first is a match][second is a match] */
    bool drops_matches;
};

static const struct behavior BEHAVIORS[] = {
    {"Isolated"},
    {"Removed", .drops_matches = true},
    {"MergedWithPrevious", .joins[false][true] = true},
    {"MergedWithNext", .joins[true][false] = true},
    {"Contiguous", .joins[false][false] = true, .joins[true][true] = true},
};

/* A step either splits each piece, or writes it anew. */
struct pretokenizer_step {
    struct pattern *pattern;
    const struct behavior *behavior;
    bool invert;

    void (*rewrite)(const struct pretokenizer_step *step, struct buffer *out, struct piece piece);
    struct metaspace metaspace;
};

struct run {
    const struct pretokenizer *pretokenizer;
    struct pattern_scratch *scratch;
    struct buffer *rewritten; /* one for each step */
    struct piece_sink sink;
};

struct split {
    struct run *run;
    size_t step;
    struct piece held; /* the next part may still join it */
    bool held_match;
};

static bool run_from(struct run *run, size_t index, struct piece piece);

static bool split_part(void *context, struct piece part, bool is_match) {
    struct split *split = context;
    const struct pretokenizer_step *step = &split->run->pretokenizer->steps[split->step];
    is_match = is_match != step->invert;
    bool joins = step->behavior->joins[split->held_match][is_match];
    split->held_match = is_match;
    if (joins) {
        split->held.length += part.length;
        return true;
    }
    struct piece complete = split->held;
    split->held = is_match && step->behavior->drops_matches ? piece_slice(part, 0, 0) : part;
    return run_from(split->run, split->step + 1, complete);
}

static bool run_from(struct run *run, size_t index, struct piece piece) {
    if (piece.length == 0) {
        return true;
    }
    if (index == run->pretokenizer->count) {
        return run->sink.take(run->sink.context, piece);
    }
    const struct pretokenizer_step *step = &run->pretokenizer->steps[index];
    if (step->rewrite) {
        struct buffer *out = &run->rewritten[index];
        buffer_truncate(out, 0);
        step->rewrite(step, out, piece);
        return run_from(run, index + 1, (struct piece){out->data, out->length, .at_start = piece.at_start});
    }
    struct split split = {.run = run, .step = index, .held = piece_slice(piece, 0, 0)};
    return pattern_scan(step->pattern, run->scratch, piece, split_part, &split) &&
           run_from(run, index + 1, split.held);
}

bool pretokenizer_run(const struct pretokenizer *pretokenizer, struct pattern_scratch *scratch,
                      struct piece piece, struct piece_sink sink) {
    struct run run = {pretokenizer, scratch, memory_new(pretokenizer->count, sizeof(struct buffer)), sink};
    bool ok = run_from(&run, 0, piece);
    for (size_t i = 0; i < pretokenizer->count; i++) {
        buffer_free(&run.rewritten[i]);
    }
    free(run.rewritten);
    return ok;
}

static void spell_bytes(const struct pretokenizer_step *step, struct buffer *out, struct piece piece) {
    (void)step;
    byte_level_spell(out, piece.text, piece.length);
}

static void spell_spaces(const struct pretokenizer_step *step, struct buffer *out, struct piece piece) {
    const struct metaspace *metaspace = &step->metaspace;
    size_t size = strlen(metaspace->replacement);
    bool wants_space =
        metaspace->prepend == PREPEND_ALWAYS || (metaspace->prepend == PREPEND_FIRST && piece.at_start);
    bool has_space = piece.text[0] == ' ' ||
                     (piece.length >= size && memcmp(piece.text, metaspace->replacement, size) == 0);
    if (wants_space && !has_space) {
        buffer_append(out, metaspace->replacement, size);
    }
    const char *space;
    while ((space = memchr(piece.text, ' ', piece.length))) {
        buffer_append(out, piece.text, space - piece.text);
        buffer_append(out, metaspace->replacement, size);
        piece = piece_slice(piece, space + 1 - piece.text, piece.length);
    }
    buffer_append(out, piece.text, piece.length);
}

static void add_step(struct pretokenizer *pretokenizer, struct pretokenizer_step step) {
    pretokenizer->steps =
        memory_grow(pretokenizer->steps, &pretokenizer->capacity, pretokenizer->count + 1, sizeof step);
    pretokenizer->steps[pretokenizer->count++] = step;
}

/* Takes ownership of the pattern; NULL means that making it has failed. */
static bool add_split(struct pretokenizer *pretokenizer, struct pattern *pattern, const char *behavior,
                      bool invert, struct error *error) {
    if (!pattern) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(BEHAVIORS); i++) {
        if (strcmp(behavior, BEHAVIORS[i].name) == 0) {
            add_step(pretokenizer, (struct pretokenizer_step){pattern, &BEHAVIORS[i], invert});
            return true;
        }
    }
    pattern_free(pattern);
    return error_set(error, ERROR_SETUP, "the behavior \"%s\" is not supported", behavior);
}

static bool read_split(void *pretokenizer, json_t *component, struct error *error) {
    const char *behavior;
    int invert = false;
    return component_unpack(component, error, "{s:s, s?b}", "behavior", &behavior, "invert", &invert) &&
           add_split(pretokenizer, pattern_read(component, error), behavior, invert, error);
}

static bool read_digits(void *pretokenizer, json_t *component, struct error *error) {
    int individual;
    return component_unpack(component, error, "{s:b}", "individual_digits", &individual) &&
           add_split(pretokenizer, pattern_from_expression(DIGITS, error),
                     individual ? "Isolated" : "Contiguous", false, error);
}

static bool read_byte_level(void *pretokenizer, json_t *component, struct error *error) {
    int add_prefix_space;
    int use_regex = true;
    if (!component_unpack(component, error, "{s:b, s?b}", "add_prefix_space", &add_prefix_space, "use_regex",
                          &use_regex)) {
        return false;
    }
    if (add_prefix_space) {
        add_step(pretokenizer,
                 (struct pretokenizer_step){.rewrite = spell_spaces, .metaspace = {" ", PREPEND_ALWAYS}});
    }
    if (use_regex &&
        !add_split(pretokenizer, pattern_from_expression(GPT2_WORDS, error), "Isolated", false, error)) {
        return false;
    }
    add_step(pretokenizer, (struct pretokenizer_step){.rewrite = spell_bytes});
    return true;
}

static bool read_metaspace(void *pretokenizer, json_t *component, struct error *error) {
    struct pretokenizer_step step = {.rewrite = spell_spaces};
    if (!metaspace_read(&step.metaspace, component, error)) {
        return false;
    }
    add_step(pretokenizer, step);
    const char *space = step.metaspace.replacement;
    return !step.metaspace.split || add_split(pretokenizer, pattern_from_string(space, strlen(space), error),
                                              "MergedWithNext", false, error);
}

static const struct component_type TYPES[] = {
    {"ByteLevel", read_byte_level},
    {"Digits", read_digits},
    {"Metaspace", read_metaspace},
    {"Split", read_split},
    {NULL},
};

bool pretokenizer_read(struct pretokenizer *pretokenizer, json_t *settings, struct error *error) {
    static const struct component_family family = {"pre_tokenizer", "pretokenizers", TYPES};
    return component_read_all(pretokenizer, settings, &family, error);
}

void pretokenizer_free(struct pretokenizer *pretokenizer) {
    for (size_t i = 0; i < pretokenizer->count; i++) {
        pattern_free(pretokenizer->steps[i].pattern);
    }
    free(pretokenizer->steps);
}
