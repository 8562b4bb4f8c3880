#include "tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/oniguruma.h"

enum {
    FIRST_STACK_BYTES = 1 << 16,
    MAX_STACK_BYTES = 1 << 29, /* address space, touched as used */
    MAX_SEARCH_STEPS = 1 << 28,
    MESSAGE_SIZE = 128,
    SHORT_PIECE_BYTES = 256
};

struct pattern {
    pcre2_code *code;
    bool is_compiled; /* to machine code, which a system may forbid */
    uint8_t *symbols; /* of an expression's alphabet; NULL for a string, which is found by its bytes */
};

struct pattern_scratch {
    pcre2_match_data *match;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack; /* NULL while the thread's own stack has been enough */
    struct error *error;
};

static bool fail(struct error *error, enum error_code code, const char *what, int status) {
    PCRE2_UCHAR message[MESSAGE_SIZE];
    pcre2_get_error_message(status, message, sizeof message);
    return error_set(error, code, "%s: %s", what, (const char *)message);
}

static struct pattern *compile(const char *source, size_t length, uint32_t options, struct error *error) {
    int status;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)source, length, options, &status, &offset, NULL);
    if (!code) {
        fail(error, ERROR_SETUP, "the pattern is invalid", status);
        return NULL;
    }
    struct pattern *pattern = memory_new(1, sizeof *pattern);
    pattern->code = code;
    pattern->is_compiled = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
    return pattern;
}

struct pattern *pattern_from_string(const char *string, size_t length, struct error *error) {
    return compile(string, length, PCRE2_LITERAL, error);
}

struct pattern *pattern_from_expression(const char *expression, struct error *error) {
    struct buffer source = {0};
    struct pattern *pattern = NULL;
    uint8_t *symbols = NULL;
    if (oniguruma_translate(&source, &symbols, expression, error)) {
        pattern = compile(buffer_text(&source), source.length, PCRE2_MULTILINE, error);
    }
    if (pattern) {
        pattern->symbols = symbols;
    } else {
        free(symbols);
    }
    buffer_free(&source);
    return pattern;
}

struct pattern *pattern_read(json_t *component, struct error *error) {
    json_t *pattern = json_object_get(component, "pattern");
    json_t *string = json_object_get(pattern, "String");
    json_t *expression = json_object_get(pattern, "Regex");
    if (json_is_string(string)) {
        return pattern_from_string(json_string_value(string), json_string_length(string), error);
    }
    if (json_is_string(expression)) {
        return pattern_from_expression(json_string_value(expression), error);
    }
    error_set(error, ERROR_SETUP, "\"pattern\" must have a \"String\" or a \"Regex\"");
    return NULL;
}

void pattern_free(struct pattern *pattern) {
    if (pattern) {
        pcre2_code_free(pattern->code);
        free(pattern->symbols);
        free(pattern);
    }
}

struct pattern_scratch *pattern_scratch_new(struct error *error) {
    struct pattern_scratch *scratch = memory_new(1, sizeof *scratch);
    scratch->match = pcre2_match_data_create(1, NULL);
    scratch->limits = pcre2_match_context_create(NULL);
    scratch->error = error;
    pcre2_set_match_limit(scratch->limits, MAX_SEARCH_STEPS);
    return scratch;
}

void pattern_scratch_free(struct pattern_scratch *scratch) {
    pcre2_match_data_free(scratch->match);
    pcre2_match_context_free(scratch->limits);
    pcre2_jit_stack_free(scratch->stack);
    free(scratch);
}

static int search(const struct pattern *pattern, struct pattern_scratch *scratch, struct piece piece,
                  size_t from) {
    int status = (pattern->is_compiled ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)piece.text, piece.length, from, 0, scratch->match, scratch->limits);
    /* A repeated group takes stack for each repetition, so a very long word needs a stack of its own. */
    if (status == PCRE2_ERROR_JIT_STACKLIMIT && !scratch->stack) {
        scratch->stack = pcre2_jit_stack_create(FIRST_STACK_BYTES, MAX_STACK_BYTES, NULL);
        pcre2_jit_stack_assign(scratch->limits, NULL, scratch->stack);
        return scratch->stack ? search(pattern, scratch, piece, from) : status;
    }
    return status;
}

/* A piece, and what is searched in its place: itself, or a symbol for each of its characters. */
struct subject {
    struct piece piece;
    struct piece searched;
    size_t symbol; /* the latest that was located */
    size_t byte;   /* where its character begins */
};

/* Maps an offset in `searched` to one in `piece`. Offsets must come in ascending order. */
static size_t locate(struct subject *subject, size_t place) {
    if (subject->searched.length == subject->piece.length) {
        return place;
    }
    if (place == subject->searched.length) {
        return subject->piece.length;
    }
    for (; subject->symbol < place; subject->symbol++) {
        subject->byte += piece_character_width(subject->piece, subject->byte);
    }
    return subject->byte;
}

static struct piece part_of(struct subject *subject, size_t start, size_t end) {
    size_t first_byte = locate(subject, start);
    return piece_slice(subject->piece, first_byte, locate(subject, end));
}

static bool scan(const struct pattern *pattern, struct pattern_scratch *scratch, struct subject *subject,
                 pattern_visitor *visit, void *context) {
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(scratch->match);
    const struct piece searched = subject->searched;
    size_t done = 0;
    bool has_matched = false;
    for (size_t from = 0; done < searched.length;) {
        int status = search(pattern, scratch, searched, from);
        if (status == PCRE2_ERROR_NOMATCH) {
            return visit(context, part_of(subject, done, searched.length), false);
        }
        if (status < 0) {
            return fail(scratch->error, ERROR_INVALID_REQUEST, "the tokenizer cannot split this text",
                        status);
        }
        size_t start = bounds[0];
        size_t end = bounds[1];
        if (has_matched && end == done) {
            /* An empty match right after another match does not count. */
            from += pattern->symbols ? 1 : piece_character_width(searched, from);
            continue;
        }
        if ((start > done && !visit(context, part_of(subject, done, start), false)) ||
            !visit(context, part_of(subject, start, end), true)) {
            return false;
        }
        has_matched = true;
        done = end;
        from = end;
    }
    return true;
}

bool pattern_scan(const struct pattern *pattern, struct pattern_scratch *scratch, struct piece piece,
                  pattern_visitor *visit, void *context) {
    if (!pattern->symbols || text_is_ascii(piece.text, piece.length)) {
        return scan(pattern, scratch, &(struct subject){piece, piece}, visit, context);
    }
    char few[SHORT_PIECE_BYTES];
    char *many = piece.length > sizeof few ? memory_new(piece.length, 1) : NULL;
    char *symbols = many ? many : few;
    size_t count = 0;
    for (size_t at = 0; at < piece.length;) {
        symbols[count++] = (char)pattern->symbols[piece_next(piece, &at)];
    }
    bool scanned = scan(pattern, scratch, &(struct subject){piece, {symbols, count}}, visit, context);
    free(many);
    return scanned;
}
