/* The answer of an unstreamed job: buffered until the job ends, and then sent to its reader.
 *
 * A choice goes in one record if the topic accepts that size, and otherwise in one record for each of its
 * parts. The parts are the job's records in the journal. So any worker that delivers from the journal writes
 * the same records with the same `seq`, and the reply topic needs no fence. */
#pragma once

#include "records/history.h"
#include "transport/kafka/work/stream_address.h"

/* A zeroed one is empty. */
struct saved_parts {
    struct choice_parts *choices; /* [choice_count] */
    size_t choice_count;
    size_t bytes;
};

/* Moves `part` in, and leaves it empty. `bytes` is the length of its record. */
void saved_parts_add(struct saved_parts *parts, size_t choice, struct delta *part, size_t bytes);

const struct delta *saved_parts_last(const struct saved_parts *parts, size_t choice);

/* Corrects the length that was given for a part. */
void saved_parts_resize(struct saved_parts *parts, size_t choice, size_t from, size_t to);

/* Skips the parts that the reader already has. False if what it has is not a prefix of these. */
bool saved_parts_skip(struct saved_parts *parts, const struct history *delivered);

/* Leaves them empty. */
void saved_parts_free(struct saved_parts *parts);

struct buffered_answer {
    struct saved_parts parts;
    struct address address;
    struct outbox *outbox;
    int64_t next_seq;
    size_t choice;        /* the next to send */
    size_t refused_bytes; /* the smallest choice that the topic has refused; 0 for none */
    bool awaits_ack;      /* of a record that may be too large; nothing follows until then */
};

/* Whether it is to be tried as one record. */
bool buffered_answer_is_one_record(const struct buffered_answer *answer);

/* Sends as much as may be in flight at once. From `last`, every record gets the attempt, the first gets the
 * fingerprints, and the last gets the summary. */
void buffered_answer_send(struct buffered_answer *answer, const struct record *last);

/* Call it for each delivery report. Returns the error, unless splitting the record will get around it. */
rd_kafka_resp_err_t buffered_answer_note_delivery(struct buffered_answer *answer,
                                                  rd_kafka_resp_err_t refusal);

bool buffered_answer_is_sent(const struct buffered_answer *answer);

void buffered_answer_free(struct buffered_answer *answer);
