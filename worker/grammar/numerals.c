/* A range is made of regular expressions for "a magnitude above this bound". */
#include "grammar/numerals.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "grammar/regex.h"

enum {
    MAX_DIVISOR = 10000 /* with its point left out */
};

#define WHOLE "(0|[1-9]\\d*)"
#define FRACTIONAL "(" WHOLE "\\.\\d+|[1-9](\\.\\d+)?[eE][-+]?\\d{1,3})"
/* Whatever its digits, this is too short to overflow. */
#define ANY_SMALL "-?" WHOLE "(\\.\\d+)?([eE][-+]?\\d\\d?)?"
/* And these are short enough for a double to hold a multiple exactly. */
#define EXACT_WHOLE "(0|[1-9]\\d{0,13})"
#define EXACT_FRACTIONAL EXACT_WHOLE "\\.\\d+"
/* With 15 digits or fewer, different numbers stay different as doubles. */
#define SHORT_FRACTIONAL "(?=.{3,16}$)" EXACT_FRACTIONAL

/* d.ddd times ten to the exponent. */
struct decimal {
    char digits[DBL_MAX_10_EXP + 2];
    int exponent;
};

static struct decimal shortest_decimal(double magnitude) {
    char text[TEXT_REAL_SIZE];
    text_scientific(text, magnitude);
    struct decimal decimal = {{text[0]}, strtol(strchr(text, 'e') + 1, NULL, 10)};
    const char *fraction = text + 1 + (text[1] == '.');
    memcpy(decimal.digits + 1, fraction, strcspn(fraction, "e"));
    return decimal;
}

static struct decimal exact_decimal(long double whole_magnitude) {
    struct decimal decimal = {0};
    decimal.exponent = snprintf(decimal.digits, sizeof decimal.digits, "%.0Lf", whole_magnitude) - 1;
    return decimal;
}

/* The digit that counts tens to the power of `place`. */
static char digit_at(const struct decimal *decimal, int place) {
    int index = decimal->exponent - place;
    return index >= 0 && index < (int)strlen(decimal->digits) ? decimal->digits[index] : '0';
}

/* Alternatives, each followed by |, for whole numbers above or below `digits`. */
static void write_whole_beyond(struct buffer *out, const char *digits, bool is_above) {
    int count = strlen(digits);
    buffer_format(out, is_above ? "[1-9]\\d{%d,}|" : "\\d{0,%d}|", is_above ? count : count - 1);
    for (int i = 0; i < count; i++) {
        char first = is_above ? digits[i] + 1 : '0';
        char last = is_above ? '9' : digits[i] - 1;
        if (first <= last) {
            buffer_format(out, "%.*s[%c-%c]\\d{%d}|", i, digits, first, last, count - i - 1);
        }
    }
}

#define NOTHING "$0"

/* Numerals without an exponent. Places that none is long enough to have are left out. */
static void write_plain_above(struct buffer *out, const struct decimal *bound, bool or_equal) {
    if (bound->exponent >= MAX_NUMERAL_LENGTH) {
        buffer_append_text(out, NOTHING);
        return;
    }
    char whole[MAX_NUMERAL_LENGTH + 1] = {0};
    for (int place = MAX(bound->exponent, 0), i = 0; place >= 0; place--) {
        whole[i++] = digit_at(bound, place);
    }
    int places = MAX((int)strlen(bound->digits) - 1 - bound->exponent, 0);
    or_equal &= places <= MAX_NUMERAL_LENGTH;
    places = -bound->exponent > MAX_NUMERAL_LENGTH ? 0 : MIN(places, MAX_NUMERAL_LENGTH);
    buffer_append_text(out, "((");
    write_whole_beyond(out, whole, true);
    buffer_format(out, "%s)(\\.\\d*)?|%s\\.", or_equal && places == 0 ? whole : NOTHING, whole);
    for (int place = -1; place >= -places; place--) {
        char digit = digit_at(bound, place);
        buffer_format(out, digit < '9' ? "([%c-9]\\d*|" : "(", digit + 1);
        buffer_format(out, "%c", digit);
    }
    buffer_append_text(out, or_equal ? "\\d*" : "0*[1-9]\\d*");
    memset(buffer_extend(out, places + 1), ')', places + 1);
}

static void write_scientific_above(struct buffer *out, const struct decimal *bound, bool or_equal) {
    if (bound->digits[0] == '0') {
        buffer_append_text(out, "[\\d.]+[eE][-+\\d]+");
        return;
    }
    char exponent[16];
    snprintf(exponent, sizeof exponent, "%d", abs(bound->exponent));
    const char *sign = bound->exponent < 0 ? "-" : "\\+?";
    struct decimal mantissa = *bound;
    mantissa.exponent = 0;
    write_plain_above(out, &mantissa, or_equal);
    buffer_format(out, "[eE]%s0*%s|[\\d.]+[eE](%s0*(", bound->exponent == 0 ? "[-+]?" : sign, exponent, sign);
    write_whole_beyond(out, exponent, bound->exponent >= 0);
    buffer_format(out, NOTHING ")|%s)", bound->exponent < 0 ? "\\+?\\d+" : NOTHING);
}

/* The numerals of one sign and kind. */
struct side {
    struct compilation *compilation;
    const char *sign;
    bool is_whole;
};

static struct dfa above(struct side side, long double value, bool or_equal) {
    long double magnitude = fabsl(value); /* it may be -0 */
    struct decimal bound = side.is_whole ? exact_decimal(magnitude) : shortest_decimal(magnitude);
    struct buffer pattern = {0};
    buffer_format(&pattern, "%s(", side.sign);
    write_plain_above(&pattern, &bound, or_equal);
    if (!side.is_whole) {
        buffer_append_text(&pattern, "|");
        write_scientific_above(&pattern, &bound, or_equal);
    }
    buffer_append_text(&pattern, ")");
    return regex_compile_text(side.compilation, compilation_own(side.compilation, pattern.data));
}

/* Moves a lower bound up to a whole number, or to the lowest double that it lets in. */
static struct bound tightened(struct bound bound, bool is_whole) {
    long double value = MAX(bound.is_rounded ? nextafterl(bound.value, INFINITY) : bound.value, -DBL_MAX);
    long double nearest = is_whole ? ceill(value) : (double)value;
    bool is_outside = nearest < value || (nearest == value && bound.is_exclusive);
    if (is_whole) {
        return (struct bound){nearest, is_outside};
    }
    return (struct bound){is_outside ? nextafter(nearest, INFINITY) : nearest};
}

static struct bound negated(struct bound bound) {
    return (struct bound){-bound.value, bound.is_exclusive, bound.is_rounded};
}

static struct dfa magnitudes_between(struct side side, const char *syntax, struct bound low,
                                     struct bound high) {
    low = tightened(low, side.is_whole);
    high = negated(tightened(negated(high), side.is_whole));
    if (high.value < MAX(low.value, 0)) {
        return dfa_of_words(side.compilation, NULL, 0);
    }
    char *pattern = compilation_own(side.compilation, memory_format("%s%s", side.sign, syntax));
    struct dfa numerals = regex_compile_text(side.compilation, pattern);
    if (low.value > 0 || (low.value == 0 && low.is_exclusive)) {
        numerals =
            dfa_combine(side.compilation, numerals, IN_BOTH, above(side, low.value, !low.is_exclusive));
    }
    return dfa_combine(side.compilation, numerals, IN_FIRST_ONLY, above(side, high.value, high.is_exclusive));
}

static struct dfa between(struct compilation *compilation, const struct numerals *numerals,
                          const char *syntax, bool is_whole) {
    struct bound low = numerals->low;
    struct bound high = numerals->high;
    if (low.value == -high.value && low.is_exclusive == high.is_exclusive &&
        low.is_rounded == high.is_rounded) {
        return magnitudes_between((struct side){compilation, "-?", is_whole}, syntax, low, high);
    }
    struct dfa positive = magnitudes_between((struct side){compilation, "", is_whole}, syntax, low, high);
    struct dfa negative =
        magnitudes_between((struct side){compilation, "-", is_whole}, syntax, negated(high), negated(low));
    return dfa_combine(compilation, positive, IN_EITHER, negative);
}

/* Both the divisor and numerals are scaled by ten for each of the divisor's decimal places. */
struct division {
    int64_t divisor;
    int32_t places;
};

struct remainder {
    int32_t value;
    int32_t places; /* read so far; -1 before the point */
};

static bool expand_remainder(struct dfa_builder *builder, void *context, const void *key, size_t size) {
    const struct division *division = context;
    const struct remainder *remainder = key;
    dfa_add_edge(builder, (struct char_range){'-', '-'}, remainder, size);
    if (division->places > 0 || remainder->value == 0) {
        dfa_add_edge(builder, (struct char_range){'.', '.'}, &(struct remainder){remainder->value, 0}, size);
    }
    if (remainder->places == division->places) {
        dfa_add_edge(builder, (struct char_range){'0', '0'}, remainder, size);
        return remainder->value == 0;
    }
    for (int digit = 0; digit <= 9; digit++) {
        struct remainder next = {(remainder->value * 10 + digit) % division->divisor,
                                 remainder->places + (remainder->places >= 0)};
        dfa_add_edge(builder, (struct char_range){'0' + digit, '0' + digit}, &next, size);
    }
    int64_t scaled = remainder->value;
    for (int32_t place = MAX(remainder->places, 0); place < division->places; place++) {
        scaled = scaled * 10 % division->divisor;
    }
    return scaled % division->divisor == 0;
}

static struct dfa multiples(struct compilation *compilation, long double divisor) {
    struct decimal decimal = shortest_decimal(MIN(divisor, MAX_DIVISOR + 1));
    struct division division = {0, MAX((int)strlen(decimal.digits) - 1 - decimal.exponent, 0)};
    for (int place = decimal.exponent; place >= -division.places; place--) {
        division.divisor = division.divisor * 10 + digit_at(&decimal, place) - '0';
    }
    if (division.divisor == 0 || division.divisor > MAX_DIVISOR || division.places > MAX_NUMERAL_LENGTH) {
        compilation->keyword = "multipleOf";
        compilation_fail(compilation,
                         "it has too many digits to enforce; without its point, it may be up to %d",
                         MAX_DIVISOR);
        division = (struct division){1, 0};
    }
    return dfa_build(compilation, expand_remainder, &division, &(struct remainder){0, -1},
                     sizeof(struct remainder));
}

/* The ways to write one number without an exponent. */
static struct dfa spellings(struct compilation *compilation, long double value) {
    long double magnitude = MIN(fabsl(value), DBL_MAX);
    struct decimal decimal =
        magnitude == floorl(magnitude) ? exact_decimal(magnitude) : shortest_decimal(magnitude);
    int last = MIN(decimal.exponent + 1 - (int)strlen(decimal.digits), 0);
    struct buffer pattern = {0};
    buffer_append_text(&pattern, value == 0 ? "-?" : value < 0 ? "-" : "");
    for (int place = MAX(decimal.exponent, 0); place >= last; place--) {
        buffer_format(&pattern, place == -1 ? "\\.%c" : "%c", digit_at(&decimal, place));
    }
    buffer_append_text(&pattern, last < 0 ? "0*" : "(\\.0+)?");
    return regex_compile_text(compilation, compilation_own(compilation, pattern.data));
}

struct language numerals_language(struct compilation *compilation, const struct numerals *numerals) {
    const char *whole = WHOLE;
    const char *fractional = numerals->conditions ? EXACT_FRACTIONAL : FRACTIONAL;
    for (const struct numeral_condition *at = numerals->conditions; at; at = at->next) {
        /* A validator turns a whole number into a double to divide it by a fraction. */
        whole = at->test != OTHER_THAN && at->value != floorl(at->value) ? EXACT_WHOLE : whole;
        fractional = at->test != MULTIPLE_OF ? SHORT_FRACTIONAL : fractional;
    }
    struct dfa all = between(compilation, numerals, whole, true);
    if (!numerals->only_integers) {
        all = dfa_combine(compilation, all, IN_EITHER, between(compilation, numerals, fractional, false));
    }
    for (const struct numeral_condition *at = numerals->conditions; at && !compilation->failed;
         at = at->next) {
        all = dfa_combine(compilation, all, at->test == MULTIPLE_OF ? IN_BOTH : IN_FIRST_ONLY,
                          (at->test == OTHER_THAN ? spellings : multiples)(compilation, at->value));
    }
    if (!numerals->conditions && !numerals->only_integers && isinf(numerals->low.value) &&
        numerals->low.value < 0 && isinf(numerals->high.value) && numerals->high.value > 0) {
        all = dfa_combine(compilation, all, IN_EITHER, regex_compile_text(compilation, ANY_SMALL));
    }
    return (struct language){all, 0, MAX_NUMERAL_LENGTH};
}

/* Long division of the shortest decimals that spell them. */
static bool is_multiple(long double value, long double divisor) {
    if (value == floorl(value) && divisor == floorl(divisor)) {
        return fmodl(value, divisor) == 0;
    }
    struct decimal number =
        value == floorl(value) ? exact_decimal(fabsl(value)) : shortest_decimal(fabsl(value));
    struct decimal unit = shortest_decimal(MIN(divisor, DBL_MAX));
    int last = unit.exponent + 1 - (int)strlen(unit.digits);
    int64_t modulus = strtoll(unit.digits, NULL, 10);
    int64_t remainder = 0;
    for (int place = number.exponent; place >= last; place--) {
        remainder = (remainder * 10 + digit_at(&number, place) - '0') % modulus;
    }
    const char *rest = number.digits + MIN(MAX(number.exponent + 1 - last, 0), (int)strlen(number.digits));
    return remainder == 0 && strspn(rest, "0") == strlen(rest);
}

static bool is_within(struct bound low, long double value) {
    return low.is_exclusive || low.is_rounded ? value > low.value : value >= low.value;
}

bool numerals_include(struct compilation *compilation, const struct numerals *numerals, long double value) {
    for (const struct numeral_condition *at = numerals->conditions; at && compilation_spend(compilation, 500);
         at = at->next) {
        if ((at->test == OTHER_THAN ? value == at->value : is_multiple(value, at->value)) !=
            (at->test == MULTIPLE_OF)) {
            return false;
        }
    }
    return is_within(numerals->low, value) && is_within(negated(numerals->high), -value) &&
           (!numerals->only_integers || value == floorl(value));
}
