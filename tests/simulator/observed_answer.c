#include "tests/simulator/observed_answer.h"

#include <string.h>

#include "tests/simulator/fleet.h"
#include "tests/simulator/toy_model.h"
#include "tests/simulator/world/scenario.h"

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Whether a set of variants has some with the difference, and some without. */
static bool mixes(unsigned variants, enum variant difference) {
    bool has[2] = {false, false};
    for (int variant = 0; variant < VARIANT_COUNT; variant++) {
        has[(variant & difference) != 0] |= variants >> variant & 1;
    }
    return has[0] && has[1];
}

static void add_tokens(struct answer *answer, const struct client_job *job, int index, const json_t *record) {
    struct answer_choice *choice = &answer->choices[index];
    const json_t *tokens = json_object_get(record, "token_ids");
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        int32_t token = (int32_t)json_integer_value(json_array_get(tokens, i));
        uint64_t state = choice->length == 0 ? token_first_state(answer->seed, index) : choice->state;
        if (choice->length == job->max_tokens || token != token_next(state, token % VARIANT_COUNT)) {
            report_violation("token %d of choice %d of %s is wrong", choice->length, index, job->id);
        }
        choice->state = random_mix(state, token);
        choice->length++;
        answer->variants_read |= 1U << token % VARIANT_COUNT;
        token_append_text(&text, token, job->is_big);
    }
    if (strcmp(buffer_text(&text), text_of(record, "text")) != 0) {
        report_violation("a record of %s has other text than its tokens", job->id);
    }
    buffer_free(&text);
    if (mixes(answer->variants_read, OTHER_WEIGHTS) || mixes(answer->variants_read, OTHER_PROFILE)) {
        report_violation("%s is spliced from two %s", job->id,
                         mixes(answer->variants_read, OTHER_WEIGHTS) ? "models" : "profiles");
    }
}

static bool is_invalid(const struct answer *answer, const struct client_job *job) {
    return answer->is_redirected || job->kind == JOB_MALFORMED || job->kind == JOB_MISADDRESSED ||
           job->kind == JOB_REFUSED;
}

static bool is_overdue(const struct answer *answer, const struct client_job *job) {
    (void)answer;
    return job->timeout_us > 0 && now_us() / MS >= (job->published_us + job->timeout_us) / MS;
}

/* A job is dead-lettered only after two workers have died while it ran in isolation. */
static bool may_have_killed(const struct answer *answer, const struct client_job *job) {
    (void)answer;
    return job->kind == JOB_POISON || job->kind == JOB_OVERSIZED || fleet_accidents() >= 2;
}

/* A rolling restart is no cause: it lets streams finish first. */
static bool met_other_weights(const struct answer *answer, const struct client_job *job) {
    (void)job;
    return report_count_of(FAULT_OTHER_WEIGHTS) > 0 && answer->next_seq > 1 && answer->variants_read != 0;
}

static bool lost_records(const struct answer *answer, const struct client_job *job) {
    (void)job;
    return answer->is_cut || answer->removed_from;
}

static void check_error(const struct answer *answer, const struct client_job *job, const json_t *error) {
    static const struct {
        const char *code;
        bool (*has_cause)(const struct answer *answer, const struct client_job *job);
        enum sim_event seen;
    } errors[] = {
        {"invalid_request", is_invalid, SEEN_INVALID_REQUEST},
        {"deadline_exceeded", is_overdue, SEEN_DEADLINE_EXCEEDED},
        {"too_many_attempts", may_have_killed, SEEN_TOO_MANY_ATTEMPTS},
        {"model_changed", met_other_weights, SEEN_MODEL_CHANGED},
        {"internal_error", lost_records, SEEN_INTERNAL_ERROR},
    };
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++) {
        if (strcmp(errors[i].code, text_of(error, "code")) == 0 && errors[i].has_cause(answer, job)) {
            report_count(errors[i].seen, "%s", job->id);
            return;
        }
    }
    report_violation("%s ended in %s without cause: %s", job->id, text_of(error, "code"),
                     text_of(error, "message"));
}

static void check_success(const struct answer *answer, const struct client_job *job, const json_t *record) {
    for (int index = 0; index < job->choice_count; index++) {
        if (answer->choices[index].length != job->max_tokens || !answer->choices[index].finished) {
            report_violation("%s succeeded with choice %d unfinished", job->id, index);
        }
    }
    json_int_t counted =
        json_integer_value(json_object_get(json_object_get(record, "usage"), "completion_tokens"));
    if (counted != (json_int_t)job->choice_count * job->max_tokens) {
        report_violation("the usage of %s counts %d tokens", job->id, (int)counted);
    }
    int64_t total_ms = json_integer_value(json_object_get(json_object_get(record, "timings"), "total_ms"));
    int64_t least_ms =
        scenario.requests_have_broker_time ? (answer->first_run_us - job->published_us) / MS : 0;
    if (total_ms < least_ms || total_ms > (now_us() - job->published_us) / MS + 1) {
        report_violation("%s says that it took %d ms", job->id, (int)total_ms);
    }
    bool says_inexact = json_is_false(json_object_get(record, "exact"));
    if (says_inexact ? !mixes(answer->variants_run, OTHER_ARITHMETIC)
                     : mixes(answer->variants_read, OTHER_ARITHMETIC)) {
        report_violation("%s says that it is %s, and is not", job->id, says_inexact ? "inexact" : "exact");
    }
    report_count(says_inexact ? SEEN_INEXACT_ANSWER : SEEN_ANSWER, "%s", job->id);
}

static void check_ending(const struct answer *answer, const struct client_job *job, const json_t *record) {
    const char *finish = text_of(record, "finish_reason");
    if (strcmp(finish, "error") == 0) {
        check_error(answer, job, json_object_get(record, "error"));
    } else if (strcmp(finish, "cancelled") != 0) {
        check_success(answer, job, record);
    } else if (job->cancelled_us == 0) {
        report_violation("%s ended as cancelled, and was not", job->id);
    } else {
        report_count(SEEN_CANCELLED, "%s", job->id);
    }
}

bool observed_answer_is_whole(const struct answer *answer, const struct client_job *job) {
    return !job->streams && !answer->is_cut && job->kind != JOB_MALFORMED;
}

void observed_answer_reset(struct answer *answer) {
    answer->log = NULL;
    answer->writer = NULL;
    answer->attempt = answer->next_seq = 0;
    answer->done = false;
    memset(answer->choices, 0, sizeof answer->choices);
}

void observed_answer_add(struct answer *answer, const struct client_job *job, const json_t *record) {
    json_int_t index = json_integer_value(json_object_get(record, "index"));
    bool has_tokens = json_array_size(json_object_get(record, "token_ids")) > 0;
    bool finishes = json_object_get(record, "finish_reason");
    /* A job that is ended before it is understood may have fewer choices than were written off. */
    if (index < 0 || index >= job->choice_count + !has_tokens ||
        (index < job->choice_count && answer->choices[index].finished && !answer->done)) {
        report_violation("%s has a record for choice %d, which is not open", job->id, (int)index);
    }
    if (observed_answer_is_whole(answer, job) && !finishes && !(has_tokens && job->is_big)) {
        report_violation("%s is unstreamed, and has %s record", job->id,
                         has_tokens ? "a partial" : "an empty");
    }
    if (observed_answer_is_whole(answer, job) && !finishes) {
        report_count(SEEN_SPLIT_ANSWER, "%s", job->id);
    }
    if (index < job->choice_count) {
        add_tokens(answer, job, (int)index, record);
        answer->choices[index].finished = finishes;
    }
    if (answer->done) {
        check_ending(answer, job, record);
    }
}
