/* The latest values of a figure, drawn as a small graph. A zeroed one is empty. */
#pragma once

#include "base/buffer.h"

enum {
    HISTORY_LENGTH = 120
};

struct history {
    float values[HISTORY_LENGTH]; /* the latest last */
    int count;
};

/* NAN stands for a value that is not known. */
void history_add(struct history *history, double value);

/* Appends `width` cells, the latest last. A full cell is `top`, or the highest value shown if that is more.
 */
void history_draw(struct buffer *out, const struct history *history, int width, double top);
