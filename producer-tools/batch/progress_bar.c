#include "producer-tools/batch/progress_bar.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/shared/console.h"

enum {
    BAR_INTERVAL_MS = 200,
    LINE_INTERVAL_MS = 30000
};

static const char FULL[] = "################";
static const char EMPTY[] = "................";

struct progress_bar progress_bar_start(int64_t done, int64_t total) {
    int64_t now_ms = clock_monotonic_ms();
    return (struct progress_bar){total, done, now_ms, now_ms, isatty(STDERR_FILENO)};
}

static void describe(struct buffer *out, const struct progress_bar *progress_bar, int64_t done,
                     int64_t failed) {
    buffer_format(out, "%" PRId64 "/%" PRId64, done, progress_bar->total);
    if (failed > 0) {
        buffer_format(out, ", %" PRId64 " failed", failed);
    }
    if (done > progress_bar->done_at_start) {
        double rate = 1000.0 * (double)(done - progress_bar->done_at_start) /
                      (double)(progress_bar->shown_ms - progress_bar->started_ms);
        int64_t left_s = (int64_t)((double)MAX(progress_bar->total - done, 0) / rate);
        buffer_format(out, ", %.1f/s, %" PRId64 ":%02d:%02d left", rate, left_s / 3600,
                      (int)(left_s / 60 % 60), (int)(left_s % 60));
    }
}

void progress_bar_update(struct progress_bar *progress_bar, int64_t done, int64_t failed) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms - progress_bar->shown_ms < (progress_bar->is_terminal ? BAR_INTERVAL_MS : LINE_INTERVAL_MS)) {
        return;
    }
    progress_bar->shown_ms = now_ms;
    struct buffer text = {0};
    describe(&text, progress_bar, done, failed);
    if (progress_bar->is_terminal) {
        int width = sizeof FULL - 1;
        int filled = (int)(width * MIN(done, progress_bar->total) / progress_bar->total);
        fprintf(stderr, "\r[%.*s%.*s] %s\x1b[K", filled, FULL, width - filled, EMPTY, text.data);
    } else {
        console_note("%s", text.data);
    }
    buffer_free(&text);
}

void progress_bar_clear(const struct progress_bar *progress_bar) {
    if (progress_bar->is_terminal) {
        fputs("\r\x1b[K", stderr);
    }
}
