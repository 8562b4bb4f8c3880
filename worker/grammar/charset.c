#include "grammar/charset.h"

#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"

const struct charset CHARSET_ALL = CHARSET({0, FIRST_SURROGATE - 1}, {LAST_SURROGATE + 1, LAST_CODE_POINT});

/* `ranges` has room for two more. Ranges come in the order of their starts. */
static void append(struct char_range *ranges, size_t *count, int32_t first, int32_t last) {
    for (size_t i = 0; i < CHARSET_ALL.count; i++) {
        struct char_range part = {MAX(first, CHARSET_ALL.ranges[i].first),
                                  MIN(last, CHARSET_ALL.ranges[i].last)};
        if (part.first > part.last) {
            continue;
        }
        if (*count > 0 && part.first <= ranges[*count - 1].last + 1) {
            ranges[*count - 1].last = MAX(ranges[*count - 1].last, part.last);
        } else {
            ranges[(*count)++] = part;
        }
    }
}

struct charset charset_range(struct compilation *compilation, int32_t first, int32_t last) {
    struct char_range *ranges = compilation_new(compilation, 2, sizeof *ranges);
    size_t count = 0;
    append(ranges, &count, first, last);
    return (struct charset){ranges, count};
}

struct charset charset_union(struct compilation *compilation, struct charset left, struct charset right) {
    struct char_range *ranges = compilation_new(compilation, left.count + right.count, sizeof *ranges);
    size_t count = 0;
    while (left.count + right.count > 0) {
        bool is_left = right.count == 0 || (left.count > 0 && left.ranges->first < right.ranges->first);
        struct charset *lower = is_left ? &left : &right;
        append(ranges, &count, lower->ranges->first, lower->ranges->last);
        lower->ranges++;
        lower->count--;
    }
    return (struct charset){ranges, count};
}

struct charset charset_complement(struct compilation *compilation, struct charset set) {
    struct char_range *ranges = compilation_new(compilation, set.count + 2, sizeof *ranges);
    size_t count = 0;
    int32_t first = 0;
    for (size_t i = 0; i < set.count; i++) {
        append(ranges, &count, first, set.ranges[i].first - 1);
        first = set.ranges[i].last + 1;
    }
    append(ranges, &count, first, LAST_CODE_POINT);
    return (struct charset){ranges, count};
}

static bool names_category(const char *names, const char *category) {
    for (const char *name = names; *name; name += strspn(name, " ")) {
        size_t length = strcspn(name, " ");
        if (strncmp(name, category, length) == 0) {
            return true;
        }
        name += length;
    }
    return false;
}

struct charset charset_categories(struct compilation *compilation, const char *names) {
    enum {
        MOST_RANGES = 4096,
        EMPTY_PLANES_START = 0x40000,
        EMPTY_PLANES_END = 0xE0000
    };
    struct char_range *ranges = compilation_new(compilation, MOST_RANGES, sizeof *ranges);
    size_t count = 0;
    bool goes_on = compilation_spend(compilation, LAST_CODE_POINT / 4);
    for (int32_t first = 0; goes_on && first <= LAST_CODE_POINT && count + 2 <= MOST_RANGES;) {
        utf8proc_category_t category = utf8proc_category(first);
        int32_t end = first + 1;
        while (end <= LAST_CODE_POINT && utf8proc_category(end) == category) {
            end = end == EMPTY_PLANES_START ? EMPTY_PLANES_END : end + 1;
        }
        if (names_category(names, utf8proc_category_string(first))) {
            append(ranges, &count, first, end - 1);
        }
        first = end;
    }
    return (struct charset){ranges, count};
}

bool charset_has(struct charset set, int32_t character) {
    for (size_t i = 0; i < set.count && set.ranges[i].first <= character; i++) {
        if (character <= set.ranges[i].last) {
            return true;
        }
    }
    return false;
}

int32_t charset_read(const char **text) {
    int32_t character;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)*text, -1, &character);
    *text += MAX(size, 1);
    return character;
}
