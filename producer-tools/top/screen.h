/* The terminal on standard output, taken over whole, and its keys and signals. */
#pragma once

#include <stdbool.h>
#include <termios.h>

#include "base/error.h"

enum screen_event {
    SCREEN_REDRAW, /* the time is up, or its size has changed */
    SCREEN_UP,
    SCREEN_DOWN,
    SCREEN_QUIT, /* q, or a signal to stop */
};

struct screen {
    int width; /* as of the last screen_measure */
    int height;
    int signals;
    bool has_keys;
    struct termios saved;
};

/* From here on, signals to stop only come through screen_wait. */
bool screen_open(struct screen *screen, struct error *error);

/* Leaves the terminal as it was found. */
void screen_close(struct screen *screen);

void screen_measure(struct screen *screen);

/* Replaces what is shown with as many of the lines as fit. They are printable, and each ends in a newline. */
void screen_show(const struct screen *screen, const char *lines);

enum screen_event screen_wait(const struct screen *screen, int timeout_ms);
