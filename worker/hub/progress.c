#include "hub/progress.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    BAR_INTERVAL_MS = 100,
    LINE_INTERVAL_MS = 15000,
    SMALLEST_ANNOUNCED_BYTES = 1000000,
};

static const char FULL_BAR[] = "####################";

static double megabytes(int64_t bytes) {
    return (double)bytes / 1e6;
}

struct progress progress_start(const char *name, int64_t done_bytes, int64_t total_bytes) {
    int64_t now_ms = clock_monotonic_ms();
    bool on_terminal = isatty(STDERR_FILENO);
    if (!on_terminal && total_bytes >= SMALLEST_ANNOUNCED_BYTES) {
        log_info("%s: %.0f MB to download", name, megabytes(total_bytes - done_bytes));
    }
    return (struct progress){
        .name = name,
        .total_bytes = total_bytes,
        .first_bytes = done_bytes,
        .started_ms = now_ms,
        .shown_ms = now_ms,
        .on_terminal = on_terminal,
    };
}

static void show(struct progress *progress, int64_t done_bytes) {
    progress->shown_ms = clock_monotonic_ms();
    double share = progress->total_bytes > 0 ? (double)done_bytes / (double)progress->total_bytes : 1;
    double seconds = (double)MAX(progress->shown_ms - progress->started_ms, 1) / 1000;
    double rate = megabytes(MAX(done_bytes - progress->first_bytes, 0)) / seconds;
    char figures[64];
    snprintf(figures, sizeof figures, "%3d%% of %.1f MB, %.0f MB/s", (int)(100 * share),
             megabytes(progress->total_bytes), rate);
    if (progress->on_terminal) {
        int width = sizeof FULL_BAR - 1;
        fprintf(stderr, "\r%-24.24s [%-*.*s] %s\033[K", progress->name, width, (int)(share * width), FULL_BAR,
                figures);
    } else {
        log_info("%s: %s", progress->name, figures);
    }
}

void progress_update(struct progress *progress, int64_t done_bytes) {
    if (clock_monotonic_ms() - progress->shown_ms >=
        (progress->on_terminal ? BAR_INTERVAL_MS : LINE_INTERVAL_MS)) {
        show(progress, done_bytes);
    }
}

void progress_end(struct progress *progress, int64_t done_bytes) {
    if (progress->on_terminal) {
        show(progress, done_bytes);
        fputc('\n', stderr);
    }
}
