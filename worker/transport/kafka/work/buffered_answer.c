#include "transport/kafka/work/buffered_answer.h"

#include "base/memory.h"

enum {
    WHOLE_CHOICE_BYTES = 768 << 10, /* with the summary, under the brokers' default limit of 1 MB */
    SAFE_CHOICE_BYTES = 32 << 10,   /* assumed to fit any topic's max.message.bytes */
    IN_FLIGHT_BYTES = 1 << 20,
};

struct choice_parts {
    struct delta *parts; /* [count] */
    size_t count;
    size_t capacity;
    size_t sent;
    size_t bytes;
};

void saved_parts_add(struct saved_parts *parts, size_t choice, struct delta *part, size_t bytes) {
    if (choice >= parts->choice_count) {
        size_t capacity = parts->choice_count;
        parts->choices = memory_grow(parts->choices, &capacity, choice + 1, sizeof *parts->choices);
        while (parts->choice_count <= choice) {
            parts->choices[parts->choice_count++] = (struct choice_parts){0};
        }
    }
    struct choice_parts *list = &parts->choices[choice];
    list->parts = memory_grow(list->parts, &list->capacity, list->count + 1, sizeof *list->parts);
    list->parts[list->count++] = *part;
    list->bytes += bytes;
    parts->bytes += bytes;
    *part = (struct delta){0};
}

void saved_parts_resize(struct saved_parts *parts, size_t choice, size_t from, size_t to) {
    parts->choices[choice].bytes += to - from;
    parts->bytes += to - from;
}

const struct delta *saved_parts_last(const struct saved_parts *parts, size_t choice) {
    return &parts->choices[choice].parts[parts->choices[choice].count - 1];
}

bool saved_parts_skip(struct saved_parts *parts, const struct history *delivered) {
    bool matches = delivered->choice_count <= parts->choice_count;
    for (size_t i = 0; matches && i < delivered->choice_count; i++) {
        struct choice_parts *list = &parts->choices[i];
        const struct choice_progress *progress = &delivered->choices[i];
        size_t size = 0;
        while (list->sent < list->count && (progress->finished || size < choice_progress_size(progress))) {
            size += delta_progress(&list->parts[list->sent++]);
        }
        matches = size == choice_progress_size(progress);
    }
    return matches;
}

void saved_parts_free(struct saved_parts *parts) {
    for (size_t i = 0; i < parts->choice_count; i++) {
        for (size_t k = 0; k < parts->choices[i].count; k++) {
            delta_free(&parts->choices[i].parts[k]);
        }
        free(parts->choices[i].parts);
    }
    free(parts->choices);
    *parts = (struct saved_parts){0};
}

static bool goes_whole(const struct buffered_answer *answer, const struct choice_parts *list) {
    return list->count == 1 || (list->sent == 0 && list->bytes <= WHOLE_CHOICE_BYTES &&
                                (answer->refused_bytes == 0 || list->bytes < answer->refused_bytes));
}

bool buffered_answer_is_one_record(const struct buffered_answer *answer) {
    return answer->parts.choice_count == 1 && goes_whole(answer, answer->parts.choices);
}

static size_t unsent_from(const struct saved_parts *parts, size_t choice) {
    while (choice < parts->choice_count && parts->choices[choice].sent == parts->choices[choice].count) {
        choice++;
    }
    return choice;
}

static void send_next(struct buffered_answer *answer, const struct record *last) {
    struct choice_parts *list = &answer->parts.choices[answer->choice];
    size_t end = goes_whole(answer, list) ? list->count : list->sent + 1;
    struct delta delta = {0};
    for (size_t i = list->sent; i < end; i++) {
        delta_append(&delta, &list->parts[i]);
    }
    bool is_last =
        end == list->count && unsent_from(&answer->parts, answer->choice + 1) == answer->parts.choice_count;
    struct record record = {
        .attempt = last->attempt,
        .seq = answer->next_seq,
        .choice = (int)answer->choice,
        .delta = &delta,
        .fingerprints = answer->next_seq == 0 ? last->fingerprints : NULL,
        .error = delta.finish == FINISH_ERROR ? last->error : NULL,
        .summary = is_last ? last->summary : NULL,
    };
    stream_address_send(&answer->address, answer->outbox, &record);
    delta_free(&delta);
    answer->awaits_ack = end - list->sent > 1 && list->bytes > SAFE_CHOICE_BYTES;
    if (!answer->awaits_ack) {
        list->sent = end;
        answer->next_seq++;
    }
}

void buffered_answer_send(struct buffered_answer *answer, const struct record *last) {
    while (!answer->awaits_ack && !buffered_answer_is_sent(answer) &&
           outbox_unacknowledged(answer->outbox).bytes < IN_FLIGHT_BYTES) {
        answer->choice = unsent_from(&answer->parts, answer->choice);
        send_next(answer, last);
    }
}

rd_kafka_resp_err_t buffered_answer_note_delivery(struct buffered_answer *answer,
                                                  rd_kafka_resp_err_t refusal) {
    if (!answer->awaits_ack || outbox_unacknowledged(answer->outbox).records > 0) {
        return refusal;
    }
    struct choice_parts *list = &answer->parts.choices[answer->choice];
    answer->awaits_ack = false;
    if (refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE) {
        answer->refused_bytes = list->bytes;
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    }
    list->sent = list->count;
    answer->next_seq++;
    return refusal;
}

bool buffered_answer_is_sent(const struct buffered_answer *answer) {
    return unsent_from(&answer->parts, answer->choice) == answer->parts.choice_count;
}

void buffered_answer_free(struct buffered_answer *answer) {
    saved_parts_free(&answer->parts);
    stream_address_free(&answer->address);
    outbox_close(answer->outbox);
}
