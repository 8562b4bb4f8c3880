#include "template/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <utf8proc.h>

#include "base/text.h"

struct lexer lexer_start(struct sandbox *sandbox, const char *source, size_t length) {
    if (length > TEMPLATE_MAX_SOURCE_MIB << 20) {
        sandbox_fail(sandbox, "it is larger than %d MiB", TEMPLATE_MAX_SOURCE_MIB);
    }
    if (!text_is_valid(source, length)) {
        sandbox_fail(sandbox, "it is not valid UTF-8");
    }
    /* Jinja reads every kind of line end as "\n", and drops the last one. */
    char *clean = sandbox_allocate(sandbox, length + 1);
    size_t size = 0;
    for (size_t at = 0; at < length; at++) {
        if (source[at] != '\n' || at == 0 || source[at - 1] != '\r') {
            clean[size++] = source[at] == '\r' ? '\n' : source[at];
        }
    }
    size -= size > 0 && clean[size - 1] == '\n';
    clean[size] = '\0';
    return (struct lexer){.sandbox = sandbox, .source = {.bytes = clean, .length = size}, .line = 1};
}

static const char *here(const struct lexer *lexer) {
    return lexer->source.bytes + lexer->at;
}

static struct string rest(const struct lexer *lexer) {
    return string_slice(lexer->source, lexer->at, lexer->source.length);
}

static struct string take(struct lexer *lexer, size_t length) {
    struct string taken = string_slice(lexer->source, lexer->at, lexer->at + length);
    for (size_t i = 0; i < length; i++) {
        lexer->line += taken.bytes[i] == '\n';
    }
    lexer->at += length;
    return taken;
}

static void skip_space(struct lexer *lexer) {
    take(lexer, rest(lexer).length - string_strip(lexer->sandbox, rest(lexer), NULL, SIDE_START).length);
}

static bool starts_tag(const char *text) {
    return text[0] == '{' && (text[1] == '{' || text[1] == '%' || text[1] == '#');
}

/* Whether the text begins with a block tag that holds only this word. */
static bool starts_tag_of(const char *text, const char *word) {
    static const char space[] = " \t\n\v\f";
    if (text[0] != '{' || text[1] != '%') {
        return false;
    }
    text += 2 + (text[2] == '-' || text[2] == '+');
    text += strspn(text, space);
    if (strncmp(text, word, strlen(word)) != 0) {
        return false;
    }
    text += strlen(word);
    text += strspn(text, space);
    return strncmp(text + (*text == '-' || *text == '+'), "%}", 2) == 0;
}

static bool starts_endraw(const char *text) {
    return starts_tag_of(text, "endraw");
}

/* Reads up to the tag that ends the text, less the white space that the tag removes. */
static struct string read_text(struct lexer *lexer, bool (*ends_text)(const char *text)) {
    bool starts_line = lexer->at == 0 || here(lexer)[-1] == '\n';
    size_t length = 0;
    while (lexer->at + length < lexer->source.length && !ends_text(here(lexer) + length)) {
        length++;
    }
    struct string text = take(lexer, length);
    const char *tag = here(lexer);
    if (!starts_tag(tag) || tag[2] == '+') {
        return text;
    }
    struct string stripped = string_strip(lexer->sandbox, text, NULL, SIDE_END);
    if (tag[2] == '-') {
        return stripped;
    }
    if (tag[1] == '{') {
        return text;
    }
    const char *newline = memrchr(text.bytes + stripped.length, '\n', text.length - stripped.length);
    if (newline) {
        return string_slice(text, 0, newline + 1 - text.bytes);
    }
    return starts_line && stripped.length == 0 ? stripped : text;
}

/* If the tag ends here, moves past its end and the white space that it removes. */
static bool close_tag(struct lexer *lexer) {
    bool is_block = lexer->tag_end[0] != '}';
    char sign = *here(lexer);
    bool has_sign = sign == '-' || (sign == '+' && is_block);
    if (strncmp(here(lexer) + has_sign, lexer->tag_end, 2) != 0) {
        return false;
    }
    take(lexer, has_sign + 2);
    if (sign == '-') {
        skip_space(lexer);
    } else if (is_block && !has_sign && *here(lexer) == '\n') {
        take(lexer, 1);
    }
    lexer->tag_end = NULL;
    return true;
}

static struct string open_tag(struct lexer *lexer) {
    struct string opening = take(lexer, 2);
    take(lexer, *here(lexer) == '-' || *here(lexer) == '+');
    lexer->tag_end = opening.bytes[1] == '{' ? "}}" : opening.bytes[1] == '%' ? "%}" : "#}";
    return opening;
}

/* A comment, or a tag whose words are known. */
static void skip_tag(struct lexer *lexer) {
    lexer->sandbox->line = lexer->line;
    open_tag(lexer);
    while (!close_tag(lexer)) {
        if (lexer->at == lexer->source.length) {
            sandbox_fail(lexer->sandbox, "a comment is never closed");
        }
        take(lexer, 1);
    }
}

static struct string read_raw(struct lexer *lexer) {
    lexer->sandbox->line = lexer->line;
    /* Unlike other block tags, this one leaves the newline after it. */
    const char *end = strstr(here(lexer), "%}");
    take(lexer, end + 2 - here(lexer));
    if (end[-1] == '-') {
        skip_space(lexer);
    }
    struct string text = read_text(lexer, starts_endraw);
    if (lexer->at == lexer->source.length) {
        sandbox_fail(lexer->sandbox, "a raw block is never closed");
    }
    skip_tag(lexer);
    return text;
}

static struct token read_outside_tag(struct lexer *lexer) {
    while (lexer->at < lexer->source.length) {
        struct token token = {.kind = TOKEN_TEXT, .line = lexer->line};
        bool is_raw = starts_tag_of(here(lexer), "raw");
        if (is_raw || !starts_tag(here(lexer))) {
            token.spelling = is_raw ? read_raw(lexer) : read_text(lexer, starts_tag);
            token.value = value_string(token.spelling);
            return token;
        }
        if (here(lexer)[1] != '#') {
            token.kind = TOKEN_SYMBOL;
            token.spelling = open_tag(lexer);
            return token;
        }
        skip_tag(lexer);
    }
    return (struct token){.kind = TOKEN_END, .line = lexer->line};
}

static int32_t read_code_point(struct lexer *lexer, int base, size_t min_digits, size_t max_digits) {
    char digits[9] = {0};
    size_t count = 0;
    while (count < max_digits && *here(lexer) &&
           strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", *here(lexer))) {
        digits[count++] = *take(lexer, 1).bytes;
    }
    long code = strtol(digits, NULL, base);
    if (count < min_digits || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code)) {
        sandbox_fail(lexer->sandbox, "an escape in a string names no character");
    }
    return (int32_t)code;
}

/* Reads what follows a backslash. Python keeps an escape that it does not know. */
static void read_escape(struct lexer *lexer, struct string *out) {
    static const char letters[] = "\\'\"abfnrtv";
    static const char meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = *here(lexer);
    const char *known = letter ? strchr(letters, letter) : NULL;
    int32_t character = '\\';
    if (letter == '\n') {
        take(lexer, 1);
        return;
    }
    if (known) {
        take(lexer, 1);
        character = (unsigned char)meanings[known - letters];
    } else if (letter >= '0' && letter <= '7') {
        character = read_code_point(lexer, 8, 1, 3);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
        take(lexer, 1);
        size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        character = read_code_point(lexer, 16, digits, digits);
    } else if (letter == 'N' || !isascii(letter)) {
        sandbox_fail(lexer->sandbox, "an escape in a string is not supported");
    }
    string_append_character(lexer->sandbox, out, character, false);
}

static struct value read_string(struct lexer *lexer) {
    char quote = *take(lexer, 1).bytes;
    struct string string = {0};
    while (*here(lexer) != quote) {
        if (lexer->at == lexer->source.length) {
            sandbox_fail(lexer->sandbox, "a string is never closed");
        }
        struct string byte = take(lexer, 1);
        if (*byte.bytes == '\\') {
            read_escape(lexer, &string);
        } else {
            string_append(lexer->sandbox, &string, byte);
        }
    }
    take(lexer, 1);
    return value_string(string);
}

static struct value read_number(struct lexer *lexer) {
    const char *start = here(lexer);
    char *end;
    errno = 0;
    struct value number = value_integer(strtoll(start, &end, 10));
    bool has_fraction = end[0] == '.' && isdigit((unsigned char)end[1]);
    bool is_index = start[-1] == '.'; /* rows.0.1 */
    if (!is_index && (has_fraction || *end == 'e' || *end == 'E')) {
        number = value_float(strtod(start, &end));
    } else if (errno == ERANGE) {
        sandbox_fail(lexer->sandbox, "integers of more than 64 bits are not supported");
    }
    take(lexer, end - start);
    return number;
}

static void read_symbol(struct lexer *lexer) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (strncmp(here(lexer), pairs[i], 2) == 0) {
            take(lexer, 2);
            return;
        }
    }
    size_t length = 0;
    int32_t symbol = string_next(rest(lexer), &length);
    lexer->open_brackets += symbol == '(' || symbol == '[' || symbol == '{';
    lexer->open_brackets -= symbol == ')' || symbol == ']' || symbol == '}';
    take(lexer, length);
}

static struct token read_inside_tag(struct lexer *lexer) {
    skip_space(lexer);
    lexer->sandbox->line = lexer->line;
    struct token token = {.kind = TOKEN_SYMBOL, .spelling = string_of(lexer->tag_end), .line = lexer->line};
    if (lexer->open_brackets == 0 && close_tag(lexer)) {
        return token;
    }
    size_t start = lexer->at;
    unsigned char first = *here(lexer);
    if (start == lexer->source.length) {
        token.kind = TOKEN_END;
    } else if (first == '"' || first == '\'' || isdigit(first)) {
        token.kind = TOKEN_LITERAL;
        token.value = isdigit(first) ? read_number(lexer) : read_string(lexer);
    } else if (isalpha(first) || first == '_') {
        token.kind = TOKEN_NAME;
        while (isalnum((unsigned char)*here(lexer)) || *here(lexer) == '_') {
            take(lexer, 1);
        }
    } else {
        read_symbol(lexer);
    }
    token.spelling = string_slice(lexer->source, start, lexer->at);
    return token;
}

struct token lexer_next(struct lexer *lexer) {
    return lexer->tag_end ? read_inside_tag(lexer) : read_outside_tag(lexer);
}
