#include "producer-tools/top/sparkline.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

/* The lowest is kept for zero, so that a trickle shows. */
static const char *const BARS[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};

void sparkline_add(struct sparkline *sparkline, double value) {
    if (sparkline->count == SPARKLINE_LENGTH) {
        sparkline->count--;
        memmove(sparkline->values, sparkline->values + 1, sparkline->count * sizeof sparkline->values[0]);
    }
    sparkline->values[sparkline->count++] = value >= 0 ? (float)MIN(value, 1e30) : NAN;
}

void sparkline_draw(struct buffer *out, const struct sparkline *sparkline, int width, double top) {
    int first = sparkline->count - width;
    for (int i = MAX(first, 0); i < sparkline->count; i++) {
        top = fmax(top, sparkline->values[i]);
    }
    size_t highest = COUNT_OF(BARS) - 1;
    for (int i = first; i < sparkline->count; i++) {
        double value = i < 0 ? NAN : sparkline->values[i];
        buffer_append_text(out, isnan(value) ? " " : BARS[value > 0 ? (int)ceil(value / top * highest) : 0]);
    }
}
