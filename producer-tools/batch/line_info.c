#include "producer-tools/batch/line_info.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

static const int64_t NUMBERS_PER_PLACE = 1000000000000;

void line_info_begin_responder(struct responder *responder, const struct line_info *line_info,
                               const struct endpoint *endpoint, struct parsed_request *parsed_request,
                               const char *run_name) {
    char *id = memory_format("%s-%" PRId64, run_name, line_info->line);
    responder_begin(responder, endpoint, parsed_request, id, clock_unix_ms() / 1000, NULL);
    free(id);
}

size_t line_info_bytes(const struct line_info *line_info) {
    return (line_info->kept ? strlen(line_info->kept) : 0) +
           (line_info->responder ? line_info->responder->echoed.length : 0);
}

void line_info_free(struct line_info *line_info) {
    free(line_info->id);
    free(line_info->metadata);
    free(line_info->kept);
    if (line_info->responder) {
        responder_free(line_info->responder);
        free(line_info->responder);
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
