#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/fleet_snapshot.h"
#include "producer-tools/shared/table.h"
#include "producer-tools/top/dashboard.h"
#include "producer-tools/top/screen.h"

enum {
    REFRESH_MS = 1000 /* as often as workers write */
};

static const struct option_spec SPECS[] = {
    {"once", OPTION_SWITCH, 0, NULL, "Print it once, as to a pipe or a file", .flag_only = true},
    {"json", OPTION_SWITCH, 0, NULL, "Print it once, as data", .flag_only = true},
};

static bool print_once(struct snapshot_source *source, bool as_json, struct error *error) {
    json_t *snapshot = fleet_snapshot_take(source, error);
    if (!snapshot) {
        return false;
    }
    struct console console = console_open();
    struct dashboard dashboard = {.namespace = source->namespace};
    dashboard_update(&dashboard, snapshot, NULL);
    if (as_json) {
        console_write_value(&console, snapshot);
    } else {
        struct buffer lines = {0};
        struct screen screen = {.width = UNLIMITED};
        if (console.is_terminal) {
            screen_measure(&screen);
        }
        dashboard_draw(&dashboard, &lines, screen.width, UNLIMITED);
        console_write(&console, lines.data, lines.length);
        buffer_free(&lines);
    }
    dashboard_free(&dashboard);
    return console_flush(&console, error);
}

static void redraw(struct screen *screen, struct dashboard *dashboard) {
    struct buffer lines = {0};
    screen_measure(screen);
    dashboard_draw(dashboard, &lines, screen->width, screen->height);
    screen_show(screen, buffer_text(&lines));
    buffer_free(&lines);
}

static bool show_live(struct snapshot_source *source, struct error *error) {
    struct screen screen;
    if (!screen_open(&screen, error)) {
        return false;
    }
    struct dashboard dashboard = {.namespace = source->namespace, .is_live = true};
    int64_t due_ms = 0;
    enum screen_event event = SCREEN_REDRAW;
    while (event != SCREEN_QUIT) {
        if (clock_monotonic_ms() >= due_ms) {
            struct error problem;
            dashboard_update(&dashboard, fleet_snapshot_take(source, &problem), &problem);
            due_ms = clock_monotonic_ms() + REFRESH_MS;
        }
        dashboard.first_worker += (event == SCREEN_DOWN) - (event == SCREEN_UP);
        redraw(&screen, &dashboard);
        int64_t left_ms = due_ms - clock_monotonic_ms();
        event = screen_wait(&screen, (int)MAX(left_ms, 0));
    }
    dashboard_free(&dashboard);
    screen_close(&screen);
    return true;
}

static bool run(const struct invocation *invocation, struct error *error) {
    struct snapshot_source source;
    if (!fleet_snapshot_open(&source, &invocation->common, error)) {
        return false;
    }
    bool as_json = json_is_true(options_value(&invocation->options, "json"));
    bool once = json_is_true(options_value(&invocation->options, "once")) || !console_open().is_terminal;
    bool shown = once || as_json ? print_once(&source, as_json, error) : show_live(&source, error);
    fleet_snapshot_close(&source);
    return shown;
}

const struct command COMMAND_TOP = {
    .name = "top",
    .usage = "[options]",
    .summary = "Shows the workers, the queues, cache use and token rates, live, from Redis.",
    .table = {"Options (flags only)", SPECS, COUNT_OF(SPECS)},
    .run = run,
};
