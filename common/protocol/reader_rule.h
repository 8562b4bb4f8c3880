/* The exact reader's rule, for one job's stream. A record is dropped when it follows `done`, when its
 * `attempt` is below the highest seen, or when its `seq` is below the next one expected and it is not `done`:
 * librdkafka may write a record twice when a leader changes.
 *
 * A new attempt's first record after its `resumed` is never such a copy. If its `seq` goes back, the stream's
 * start was deleted from Kafka and the job has begun again, which counts as a gap. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SEQ_NONE = -1
};

/* Zeroed before the first record. */
struct reader_rule {
    int64_t attempt;
    int64_t next_seq; /* set it to SEQ_NONE for a stream that is joined on its way */
    bool is_resuming; /* the latest record was an attempt's `resumed` */
    bool done;
    int64_t gap_count; /* records that count, and had another `seq` than was expected */
};

/* Whether the stream's next record counts. `seq` is SEQ_NONE for one that has none. */
static inline bool reader_rule_accept(struct reader_rule *rule, int64_t attempt, int64_t seq, bool done) {
    if (rule->done || attempt < rule->attempt) {
        return false;
    }
    bool is_first_of_attempt = rule->is_resuming && attempt == rule->attempt;
    rule->is_resuming = seq == SEQ_NONE && (rule->is_resuming || attempt > rule->attempt);
    rule->attempt = attempt;
    rule->done = done;
    if (seq == SEQ_NONE) {
        return true;
    }
    if (seq < rule->next_seq && !done && !is_first_of_attempt) {
        return false;
    }
    rule->gap_count += rule->next_seq != SEQ_NONE && seq != rule->next_seq;
    if (seq >= rule->next_seq || !done) {
        rule->next_seq = (seq < INT32_MAX ? seq : INT32_MAX) + 1; /* so that a writer can count on */
    }
    return true;
}

/* The same for a record as it was parsed. */
static inline bool reader_rule_accept_json(struct reader_rule *rule, const json_t *record) {
    int64_t seq = json_integer_value(json_object_get(record, "seq"));
    if (json_is_true(json_object_get(record, "resumed"))) {
        seq = SEQ_NONE;
    } else if (seq < 0) {
        seq = 0;
    }
    return reader_rule_accept(rule, json_integer_value(json_object_get(record, "attempt")), seq,
                              json_is_true(json_object_get(record, "done")));
}
