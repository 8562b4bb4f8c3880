#include "transport/kafka/work/ledger.h"

#include <string.h>

#include "base/memory.h"
#include "transport/kafka/group.h"

/* To stay small, the stored form has differences. A job is (its offset - the one before) * 2 + begun, the
 * first from the committed offset. A mark is its sender, then its counter less the one before. A move is
 * [its offset - the committed one, its partition, the last counter - its own]. */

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
        json_array_append_new(marks, json_integer(ledger->marks[i].sender));
        json_array_append_new(marks, json_integer(ledger->marks[i].counter - previous));
        previous = ledger->marks[i].counter;
    }
    json_t *moves = json_array();
    for (const struct ledger_move *move = ledger->moves; move < ledger->moves + ledger->move_count; move++) {
        json_array_append_new(moves, json_pack("[IiI]", (json_int_t)(move->offset - offset), move->partition,
                                               (json_int_t)(ledger->counter - move->counter)));
    }
    return json_pack("{sI sI sI sI sI so so so}", "offset", (json_int_t)offset, "epoch",
                     (json_int_t)ledger->epoch, "next", (json_int_t)ledger->next, "since_ms",
                     (json_int_t)ledger->since_ms, "counter", (json_int_t)ledger->counter, "jobs", jobs,
                     "moves", moves, "marks", marks);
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
        json_int_t sender = json_integer_value(json_array_get(marks, i));
        if (__builtin_add_overflow(counter, json_integer_value(json_array_get(marks, i + 1)), &counter) ||
            !stored_is_count(counter)) {
            return false;
        }
        ledger->marks[ledger->mark_count++] = (struct ledger_mark){(int32_t)sender, counter};
    }
    return true;
}

static bool read_moves(struct ledger *ledger, const json_t *moves, int64_t offset) {
    for (size_t i = 0; i < json_array_size(moves); i++) {
        struct ledger_move move;
        if (i == MAX_LEDGER_MOVES ||
            json_unpack(json_array_get(moves, i), "[IiI]", &move.offset, &move.partition, &move.counter) ||
            !stored_is_count(move.offset) || move.partition < 0 || !stored_is_count(move.counter)) {
            return false;
        }
        ledger->moves[ledger->move_count++] =
            (struct ledger_move){offset + move.offset, move.partition, ledger->counter - move.counter};
    }
    return true;
}

static bool unpack(struct ledger *ledger, json_t *object, int64_t offset) {
    json_int_t stored_offset;
    json_t *jobs;
    json_t *moves;
    json_t *marks;
    if (json_unpack(object, "{sI sI sI sI sI so so so}", "offset", &stored_offset, "epoch", &ledger->epoch,
                    "next", &ledger->next, "since_ms", &ledger->since_ms, "counter", &ledger->counter, "jobs",
                    &jobs, "moves", &moves, "marks", &marks)) {
        return false;
    }
    const int64_t counts[] = {offset, ledger->epoch, ledger->next, ledger->since_ms, ledger->counter};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (!stored_is_count(counts[i])) {
            return false;
        }
    }
    return stored_offset == offset && ledger->next >= offset && read_jobs(ledger, jobs, offset) &&
           read_moves(ledger, moves, offset) && read_marks(ledger, marks);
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

bool ledger_is_repeat(struct ledger *ledger, int32_t sender, int64_t counter) {
    if (counter == 0) {
        return false;
    }
    int index = 0;
    while (index < ledger->mark_count && ledger->marks[index].sender != sender) {
        index++;
    }
    if (index < ledger->mark_count && counter <= ledger->marks[index].counter) {
        return true;
    }
    ledger->mark_count = MIN(MAX(ledger->mark_count, index + 1), MAX_LEDGER_MARKS);
    memmove(&ledger->marks[1], &ledger->marks[0], MIN(index, MAX_LEDGER_MARKS - 1) * sizeof ledger->marks[0]);
    ledger->marks[0] = (struct ledger_mark){sender, counter};
    return false;
}
