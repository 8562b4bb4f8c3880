/* The latest values of a figure, drawn as a small graph. A zeroed one is empty. */
#pragma once

#include "base/buffer.h"

enum {
    SPARKLINE_LENGTH = 120
};

struct sparkline {
    float values[SPARKLINE_LENGTH]; /* the latest last */
    int count;
};

/* NAN stands for a value that is not known. */
void sparkline_add(struct sparkline *sparkline, double value);

/* Appends `width` cells, the latest last. A full cell is `top`, or the highest value shown if that is more.
 */
void sparkline_draw(struct buffer *out, const struct sparkline *sparkline, int width, double top);
