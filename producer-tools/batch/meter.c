#include "producer-tools/batch/meter.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/console.h"

enum {
    BAR_INTERVAL_MS = 200,
    LINE_INTERVAL_MS = 30000
};

static const char FULL[] = "################";
static const char EMPTY[] = "................";

struct meter meter_start(int64_t done, int64_t total) {
    int64_t now_ms = clock_monotonic_ms();
    return (struct meter){total, done, now_ms, now_ms, isatty(STDERR_FILENO)};
}

static void describe(struct buffer *out, const struct meter *meter, int64_t done, int64_t failed) {
    buffer_format(out, "%" PRId64 "/%" PRId64, done, meter->total);
    if (failed > 0) {
        buffer_format(out, ", %" PRId64 " failed", failed);
    }
    if (done > meter->done_at_start) {
        double rate =
            1000.0 * (double)(done - meter->done_at_start) / (double)(meter->shown_ms - meter->started_ms);
        int64_t left_s = (int64_t)((double)MAX(meter->total - done, 0) / rate);
        buffer_format(out, ", %.1f/s, %" PRId64 ":%02d:%02d left", rate, left_s / 3600,
                      (int)(left_s / 60 % 60), (int)(left_s % 60));
    }
}

void meter_update(struct meter *meter, int64_t done, int64_t failed) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms - meter->shown_ms < (meter->is_terminal ? BAR_INTERVAL_MS : LINE_INTERVAL_MS)) {
        return;
    }
    meter->shown_ms = now_ms;
    struct buffer text = {0};
    describe(&text, meter, done, failed);
    if (meter->is_terminal) {
        int width = sizeof FULL - 1;
        int filled = (int)(width * MIN(done, meter->total) / meter->total);
        fprintf(stderr, "\r[%.*s%.*s] %s\x1b[K", filled, FULL, width - filled, EMPTY, text.data);
    } else {
        console_note("%s", text.data);
    }
    buffer_free(&text);
}

void meter_clear(const struct meter *meter) {
    if (meter->is_terminal) {
        fputs("\r\x1b[K", stderr);
    }
}
