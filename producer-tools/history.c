#include "producer-tools/history.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

/* The lowest is kept for zero, so that a trickle shows. */
static const char *const BARS[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};

void history_add(struct history *history, double value) {
    if (history->count == HISTORY_LENGTH) {
        history->count--;
        memmove(history->values, history->values + 1, history->count * sizeof history->values[0]);
    }
    history->values[history->count++] = value >= 0 ? (float)MIN(value, 1e30) : NAN;
}

void history_draw(struct buffer *out, const struct history *history, int width, double top) {
    int first = history->count - width;
    for (int i = MAX(first, 0); i < history->count; i++) {
        top = fmax(top, history->values[i]);
    }
    size_t highest = COUNT_OF(BARS) - 1;
    for (int i = first; i < history->count; i++) {
        double value = i < 0 ? NAN : history->values[i];
        buffer_append_text(out, isnan(value) ? " " : BARS[value > 0 ? (int)ceil(value / top * highest) : 0]);
    }
}
