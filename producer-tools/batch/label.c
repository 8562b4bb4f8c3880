#include "producer-tools/batch/label.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

static const int64_t NUMBERS_PER_PLACE = 1000000000000;

void label_begin_rendering(struct rendering *rendering, const struct label *label,
                           const struct dialect *dialect, struct inquiry *inquiry, const char *run_name) {
    char *id = memory_format("%s-%" PRId64, run_name, label->line);
    rendering_begin(rendering, dialect, inquiry, id, clock_unix_ms() / 1000, NULL);
    free(id);
}

size_t label_bytes(const struct label *label) {
    return (label->kept ? strlen(label->kept) : 0) + (label->rendering ? label->rendering->echoed.length : 0);
}

void label_free(struct label *label) {
    free(label->id);
    free(label->metadata);
    free(label->kept);
    if (label->rendering) {
        rendering_free(label->rendering);
        free(label->rendering);
    }
}

struct buffer *line_jobs_add(struct line_jobs *jobs) {
    jobs->members = memory_grow(jobs->members, &jobs->capacity, jobs->count + 1, sizeof *jobs->members);
    jobs->members[jobs->count] = (struct buffer){0};
    return &jobs->members[jobs->count++];
}

void line_jobs_free(struct line_jobs *jobs) {
    for (size_t i = 0; i < jobs->count; i++) {
        buffer_free(&jobs->members[i]);
    }
    free(jobs->members);
    *jobs = (struct line_jobs){0};
}

int64_t job_number(int64_t line, size_t place) {
    return line + (int64_t)place * NUMBERS_PER_PLACE;
}

int64_t job_number_line(int64_t number) {
    return number % NUMBERS_PER_PLACE;
}

size_t job_number_place(int64_t number) {
    return (size_t)(number / NUMBERS_PER_PLACE);
}
