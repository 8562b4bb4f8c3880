#include "transport/kafka/work/ledger.h"

#include <string.h>

#include "base/memory.h"
#include "transport/kafka/group.h"

/* To stay small, the stored form has differences. A job is (its offset - the one before) * 2 + begun, the
 * first from the committed offset. A mark is its source, then its counter less the one before. */

static json_t *pack(const struct ledger *ledger, int64_t offset, int mark_count) {
    json_t *jobs = json_array();
    int64_t previous = offset;
    for (int i = 0; i < ledger->job_count; i++) {
        json_array_append_new(jobs,
                              json_integer((ledger->jobs[i].offset - previous) * 2 + ledger->jobs[i].begun));
        previous = ledger->jobs[i].offset;
    }
    json_t *marks = json_array();
    previous = 0;
    for (int i = 0; i < mark_count; i++) {
        json_array_append_new(marks, json_integer(ledger->marks[i].source));
        json_array_append_new(marks, json_integer(ledger->marks[i].counter - previous));
        previous = ledger->marks[i].counter;
    }
    return json_pack("{sI sI sI sI so so}", "offset", (json_int_t)offset, "epoch", (json_int_t)ledger->epoch,
                     "next", (json_int_t)ledger->next, "since_ms", (json_int_t)ledger->since_ms, "jobs", jobs,
                     "marks", marks);
}

int64_t ledger_write(struct buffer *out, const struct ledger *ledger) {
    int64_t offset = ledger->job_count > 0 ? ledger->jobs[0].offset : ledger->next;
    int mark_count = ledger->mark_count;
    stored_write(out, pack(ledger, offset, mark_count));
    while (out->length > MAX_COMMIT_METADATA_BYTES && mark_count > 0) {
        mark_count = mark_count * 7 / 8;
        buffer_truncate(out, 0);
        stored_write(out, pack(ledger, offset, mark_count));
    }
    return offset;
}

static bool read_jobs(struct ledger *ledger, const json_t *jobs, int64_t offset) {
    if (json_array_size(jobs) > MAX_LEDGER_JOBS) {
        return false;
    }
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_int_t entry = json_integer_value(json_array_get(jobs, i));
        if (!stored_is_count(entry) || (i > 0 && entry < 2) || offset + entry / 2 >= ledger->next) {
            return false;
        }
        offset += entry / 2;
        ledger->jobs[ledger->job_count++] = (struct ledger_job){offset, entry % 2};
    }
    return true;
}

static bool read_marks(struct ledger *ledger, const json_t *marks) {
    if (json_array_size(marks) / 2 > MAX_LEDGER_MARKS) {
        return false;
    }
    int64_t counter = 0;
    for (size_t i = 0; i + 1 < json_array_size(marks); i += 2) {
        json_int_t source = json_integer_value(json_array_get(marks, i));
        if (__builtin_add_overflow(counter, json_integer_value(json_array_get(marks, i + 1)), &counter) ||
            !stored_is_count(counter)) {
            return false;
        }
        ledger->marks[ledger->mark_count++] = (struct ledger_mark){(int32_t)source, counter};
    }
    return true;
}

static bool unpack(struct ledger *ledger, json_t *object, int64_t offset) {
    json_int_t stored_offset;
    json_t *jobs;
    json_t *marks;
    return !json_unpack(object, "{sI sI sI sI so so}", "offset", &stored_offset, "epoch", &ledger->epoch,
                        "next", &ledger->next, "since_ms", &ledger->since_ms, "jobs", &jobs, "marks",
                        &marks) &&
           stored_offset == offset && stored_is_count(offset) && stored_is_count(ledger->epoch) &&
           stored_is_count(ledger->since_ms) && stored_is_count(ledger->next) && ledger->next >= offset &&
           read_jobs(ledger, jobs, offset) && read_marks(ledger, marks);
}

enum stored_status ledger_inherit(struct ledger *ledger, const char *metadata, int64_t offset) {
    *ledger = (struct ledger){0};
    json_t *object;
    enum stored_status status = stored_read(&object, metadata, strlen(metadata));
    if (status == STORED_READ && !unpack(ledger, object, offset)) {
        status = STORED_FOREIGN;
    }
    json_decref(object);
    if (status == STORED_READ) {
        ledger->epoch++;
    } else {
        *ledger = (struct ledger){.next = offset};
    }
    return status;
}

bool ledger_is_repeat(struct ledger *ledger, int32_t source, int64_t counter) {
    if (counter == 0) {
        return false;
    }
    int index = 0;
    while (index < ledger->mark_count && ledger->marks[index].source != source) {
        index++;
    }
    if (index < ledger->mark_count && counter <= ledger->marks[index].counter) {
        return true;
    }
    ledger->mark_count = MIN(MAX(ledger->mark_count, index + 1), MAX_LEDGER_MARKS);
    memmove(&ledger->marks[1], &ledger->marks[0], MIN(index, MAX_LEDGER_MARKS - 1) * sizeof ledger->marks[0]);
    ledger->marks[0] = (struct ledger_mark){source, counter};
    return false;
}
