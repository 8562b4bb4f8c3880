#include "kafka/ledger.h"

#include <string.h>

#include "base/memory.h"
#include "kafka/forward_header.h"

enum {
    FIRST_VERSION_1_SENDER = 1000000 /* to which the partition is added */
};

/* To stay small, the stored form has differences. A job is (its offset - the one before) * 2 + begun, the
 * first from the committed offset. A mark is its sender, then its counter less the one before. A move is
 * [its offset - the committed one, its partition, the last counter - its own]. */

json_t *ledger_write(const struct ledger *ledger, int64_t *offset) {
    int64_t next = MAX(ledger->next, 0);
    *offset = ledger->job_count > 0 ? ledger->jobs[0].offset : next;
    json_t *jobs = json_array();
    int64_t previous = *offset;
    for (size_t i = 0; i < ledger->job_count; i++) {
        json_array_append_new(jobs,
                              json_integer((ledger->jobs[i].offset - previous) * 2 + ledger->jobs[i].begun));
        previous = ledger->jobs[i].offset;
    }
    json_t *marks = json_array();
    previous = 0;
    for (size_t i = 0; i < ledger->mark_count; i++) {
        json_array_append_new(marks, json_integer(ledger->marks[i].sender));
        json_array_append_new(marks, json_integer(ledger->marks[i].counter - previous));
        previous = ledger->marks[i].counter;
    }
    json_t *moves = json_array();
    for (const struct ledger_move *move = ledger->moves; move < ledger->moves + ledger->move_count; move++) {
        json_array_append_new(moves, json_pack("[IiI]", (json_int_t)(move->offset - *offset), move->partition,
                                               (json_int_t)(ledger->counter - move->counter)));
    }
    json_t *state = json_pack("{sI sI sI sI so so so}", "next", (json_int_t)next, "since_ms",
                              (json_int_t)ledger->since_ms, "sender", (json_int_t)ledger->sender, "counter",
                              (json_int_t)ledger->counter, "jobs", jobs, "moves", moves, "marks", marks);
    if (ledger->orphans > 0) {
        json_object_set_new(state, "orphans", json_integer(ledger->orphans));
    }
    if (ledger->lost_until > next) {
        json_object_set_new(state, "lost_until", json_integer(ledger->lost_until));
    }
    return state;
}

void ledger_add_job(struct ledger *ledger, struct ledger_job job) {
    ledger->jobs = memory_grow(ledger->jobs, &ledger->job_capacity, ledger->job_count + 1, sizeof job);
    ledger->jobs[ledger->job_count++] = job;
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
        ledger_add_job(ledger, (struct ledger_job){offset, entry % 2});
    }
    return true;
}

static bool read_marks(struct ledger *ledger, const json_t *marks) {
    if (json_array_size(marks) / 2 > MAX_LEDGER_MARKS) {
        return false;
    }
    ledger->marks =
        memory_grow(NULL, &ledger->mark_capacity, json_array_size(marks) / 2 + 1, sizeof *ledger->marks);
    int64_t counter = 0;
    for (size_t i = 0; i + 1 < json_array_size(marks); i += 2) {
        json_int_t sender = json_integer_value(json_array_get(marks, i));
        if (__builtin_add_overflow(counter, json_integer_value(json_array_get(marks, i + 1)), &counter) ||
            !stored_is_count(counter)) {
            return false;
        }
        ledger->marks[ledger->mark_count++] = (struct ledger_mark){sender, counter};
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

static bool unpack(struct ledger *ledger, json_t *state, int64_t offset) {
    json_t *jobs;
    json_t *moves;
    json_t *marks;
    if (json_unpack(state, "{sI sI s?I sI s?I s?I so so so}", "next", &ledger->next, "since_ms",
                    &ledger->since_ms, "sender", &ledger->sender, "counter", &ledger->counter, "lost_until",
                    &ledger->lost_until, "orphans", &ledger->orphans, "jobs", &jobs, "moves", &moves, "marks",
                    &marks)) {
        return false;
    }
    const int64_t counts[] = {offset, ledger->next, ledger->since_ms, ledger->counter, ledger->orphans};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (!stored_is_count(counts[i])) {
            return false;
        }
    }
    return ledger->next >= offset && read_jobs(ledger, jobs, offset) && read_moves(ledger, moves, offset) &&
           read_marks(ledger, marks);
}

bool ledger_read(struct ledger *ledger, const json_t *state, int32_t partition, int64_t offset) {
    *ledger = (struct ledger){.sender = FIRST_VERSION_1_SENDER + (int64_t)partition};
    if (unpack(ledger, (json_t *)state, offset)) {
        return true;
    }
    ledger_free(ledger);
    *ledger = (struct ledger){.next = offset, .sender = forward_new_sender()};
    return false;
}

bool ledger_is_repeat(struct ledger *ledger, int64_t sender, int64_t counter) {
    if (counter == 0) {
        return false;
    }
    size_t index = 0;
    while (index < ledger->mark_count && ledger->marks[index].sender != sender) {
        index++;
    }
    if (index < ledger->mark_count && counter <= ledger->marks[index].counter) {
        return true;
    }
    index = MIN(index, MAX_LEDGER_MARKS - 1);
    ledger->mark_count = MAX(ledger->mark_count, index + 1);
    ledger->marks =
        memory_grow(ledger->marks, &ledger->mark_capacity, ledger->mark_count, sizeof *ledger->marks);
    memmove(&ledger->marks[1], &ledger->marks[0], index * sizeof *ledger->marks);
    ledger->marks[0] = (struct ledger_mark){sender, counter};
    return false;
}

void ledger_free(struct ledger *ledger) {
    free(ledger->jobs);
    free(ledger->marks);
    *ledger = (struct ledger){0};
}
