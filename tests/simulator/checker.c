#include "tests/simulator/checker.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "tests/simulator/fleet.h"
#include "tests/simulator/observed_answer.h"
#include "tests/simulator/stored_state.h"
#include "tests/simulator/world/scenario.h"

/* An owner that hands a job over waits this long for its records, and only a fault makes one take longer. */
static const int64_t LATE_US = SECOND;

static struct answer answers[MAX_JOBS];
static int answers_used;
static bool has_removed;

void checker_reset(void) {
    memset(answers, 0, answers_used * sizeof *answers);
    answers_used = 0;
    has_removed = false;
}

static struct answer *answer_of(const struct client_job *job) {
    answers_used = MAX(answers_used, job->number + 1);
    return &answers[job->number];
}

static bool was_expelled(const struct process *process, const struct client_job *job) {
    return process->expelled_us >= job->published_us;
}

/* Its partition was deleted for good, and intake sent it to another as well, whose owner has fenced it. */
static bool was_detoured(const struct answer *answer) {
    const struct log *log = answer->removed_from;
    return answer->lost_work_topic && log->topic->partition_count > 0 &&
           log->partition >= log->topic->partition_count && answer->attempt > 0;
}

/* A reader drops it, but only a fault may cause that: otherwise the job has run twice. An unstreamed job has
 * no fence, so there the zombie's or the late copy may be the one that came first. */
static void check_dropped(const struct answer *answer, const struct client_job *job,
                          const struct entry *entry, bool is_fence) {
    bool excused = entry->is_duplicate || entry->sent_us <= answer->superseded_us ||
                   was_expelled(entry->writer, job) || was_detoured(answer) ||
                   (!job->streams && answer->has_straggler) ||
                   (answer->done && (is_fence || answer->is_cut || answer->is_redirected));
    if (!excused) {
        report_violation("%s %s, from %s, which is no zombie", job->id,
                         answer->done ? "has a record after its end" : "has a record that goes back",
                         entry->writer->name);
    }
    report_count(SEEN_STALE_RECORD, "of %s", job->id);
}

static void check_address(struct answer *answer, const struct client_job *job, const struct log *log,
                          const json_t *record) {
    const char *origin = json_string_value(json_object_get(record, "origin"));
    if (!origin || strcmp(origin, job->origin) != 0) {
        report_violation("%s was published at %s, and is answered for %s", job->id, job->origin, origin);
    }
    if (job->has_reply_topic && cluster_topic(TOPIC_REPLIES)->partition_count == 0 &&
        !answer->is_redirected) {
        report_count(SEEN_REDIRECTED, "%s", job->id);
        answer->is_redirected = true;
        observed_answer_reset(answer);
    }
    if (log->topic->kind != (job->has_reply_topic && !answer->is_redirected ? TOPIC_REPLIES : TOPIC_TOKENS) ||
        (answer->log && answer->log != log && !answer->is_cut)) {
        report_violation("%s has a record in %s[%d]", job->id, log->topic->name, log->partition);
    }
    answer->log = log;
}

static void read_record(const struct client_job *job, const struct entry *entry, const json_t *record) {
    struct answer *answer = answer_of(job);
    int64_t attempt = json_integer_value(json_object_get(record, "attempt"));
    int64_t seq = json_integer_value(json_object_get(record, "seq"));
    bool is_fence = json_is_true(json_object_get(record, "resumed"));
    bool done = json_is_true(json_object_get(record, "done"));
    if (is_fence && observed_answer_is_whole(answer, job)) {
        report_violation("%s is unstreamed, and has a resumed record", job->id);
    }
    if (answer->done || attempt < answer->attempt) {
        check_dropped(answer, job, entry, is_fence);
        return;
    }
    /* With its stream and its work topic both gone, nothing says that it had begun. The reader can tell. */
    if (!is_fence && seq == 0 && answer->is_resuming && answer->is_cut && answer->lost_work_topic) {
        observed_answer_reset(answer);
    }
    answer->is_resuming = is_fence;
    if (answer->writer && answer->writer != entry->writer && attempt == answer->attempt) {
        report_violation("%s has two writers in attempt %" PRId64, job->id, attempt);
    }
    if (is_fence && answer->writer == entry->writer && scenario.theme == THEME_ROLLING_RESTART &&
        now_us() > START_US + FIRST_ROLL_US) {
        report_violation("%s was paused, though it stayed on %s", job->id, entry->writer->name);
    }
    if (attempt > answer->attempt || done) {
        answer->superseded_us = now_us();
        answer->has_straggler |= answer->writer && was_expelled(answer->writer, job);
    }
    answer->attempt = attempt;
    answer->writer = entry->writer;
    answer->has_straggler |= was_expelled(entry->writer, job) || now_us() - entry->sent_us > LATE_US;
    if (is_fence) {
        report_count(SEEN_TAKEOVER, "of %s", job->id);
    } else if (seq < answer->next_seq && !done) {
        check_dropped(answer, job, entry, false);
    } else if (seq != answer->next_seq && !(answer->is_cut && json_object_get(record, "error"))) {
        report_violation("%s has seq %" PRId64 " where %" PRId64 " is due", job->id, seq, answer->next_seq);
    } else {
        answer->next_seq++;
        answer->done = done;
        observed_answer_add(answer, job, record);
    }
}

static void on_appended(const struct log *log, int64_t offset) {
    const struct entry *entry = &log->entries[offset];
    const struct client_job *job = clients_job_in(log, offset);
    if (topic_is_work(log->topic) && job) {
        answer_of(job)->was_forwarded = true;
    }
    if (log->topic->kind != TOPIC_TOKENS && log->topic->kind != TOPIC_REPLIES) {
        return;
    }
    json_t *record = json_loadb(entry->record.value, entry->record.value_length, 0, NULL);
    if (!job || !record) {
        report_violation("%s has a record of no job: %.200s", log->topic->name, entry->record.value);
    }
    check_address(answer_of(job), job, log, record);
    read_record(job, entry, record);
    json_decref(record);
}

/* Of a deleted topic, workers can count only the jobs that they had begun. A job may lose a second record, if
 * a worker held it in memory and forwarded it; either removal may be the one that is told. */
static void note_loss(struct answer *answer, const struct log *log, enum stored_state stored_state,
                      bool with_topic) {
    int64_t must_tell_us = 0;
    if (stored_state == KNOWS_EARLIER_LOG) {
        must_tell_us = START_US; /* one error may be for both deletions */
    } else if (stored_state == KNOWS_LOG ||
               (stored_state == KNOWS_PARTITION && log->was_read && !with_topic)) {
        must_tell_us = now_us();
    }
    bool must_count = !with_topic || (stored_state == KNOWS_LOG && answer->next_seq > 0);
    answer->must_tell_us = answer->removed_from ? MIN(answer->must_tell_us, must_tell_us) : must_tell_us;
    answer->must_count = must_count && (!answer->removed_from || answer->must_count);
    answer->removed_from = log;
    answer->lost_work_topic |= with_topic && topic_is_work(log->topic);
}

/* A deletion also takes the traces of what the topic lost before. */
static void forget_losses(const struct log *log, bool is_seen) {
    for (struct answer *answer = answers; answer < answers + answers_used; answer++) {
        if (answer->removed_from == log) {
            answer->must_count = false;
            answer->must_tell_us = is_seen ? answer->must_tell_us : 0;
        }
    }
}

static void on_removing(const struct log *log, int64_t end, bool with_topic) {
    bool is_request = log->topic->kind == TOPIC_REQUESTS;
    bool holds_jobs = is_request || topic_is_work(log->topic);
    enum stored_state stored_state = holds_jobs ? stored_state_of(log) : KNOWS_NOTHING;
    has_removed |= end > log->start;
    if (with_topic) {
        forget_losses(log, stored_state >= KNOWS_LOG);
    }
    for (int number = 0; with_topic && log->topic->kind == TOPIC_TOKENS && number < clients_count();
         number++) {
        answer_of(clients_job(number))->is_cut |=
            !clients_job(number)->has_reply_topic; /* also one on its way */
    }
    for (int64_t offset = log->start; offset < end; offset++) {
        const struct client_job *job = clients_job_in(log, offset);
        struct answer *answer = job ? answer_of(job) : NULL;
        if (answer && !holds_jobs) {
            answer->is_cut = true;
        } else if (answer && !answer->done && !(is_request && answer->was_forwarded)) {
            note_loss(answer, log, stored_state, with_topic);
        }
    }
}

/* Nobody reads a partition that is gone, so its loss is only reported with that of one that remains. */
void checker_note_fewer_partitions(const struct topic *topic) {
    bool is_seen = false;
    for (int partition = 0; partition < topic->partition_count; partition++) {
        is_seen |= stored_state_of(topic->logs[partition]) == KNOWS_EARLIER_LOG;
    }
    for (int partition = topic->partition_count; partition < topic->deleted_partition_count; partition++) {
        forget_losses(topic->logs[partition], is_seen);
    }
}

const struct cluster_observer CHECKER = {.on_appended = on_appended, .on_removing = on_removing};

void checker_note_submission(const struct client_job *job, uint64_t seed, int variant, bool has_progress) {
    struct answer *answer = answer_of(job);
    if (answer->variants_run != 0 && answer->seed != seed) {
        report_violation("the seed of %s has changed", job->id);
    }
    if (has_progress && !job->streams) {
        report_count(SEEN_UNSTREAMED_TAKEOVER, "of %s", job->id);
    }
    answer->first_run_us = answer->variants_run == 0 ? now_us() : answer->first_run_us;
    answer->seed = seed;
    answer->variants_run |= 1U << variant;
}

void checker_note_error(const char *line) {
    bool has_cause = has_removed || scenario_has_deleted() || report_count_of(SEEN_POISON_DEATH) > 0 ||
                     fleet_accidents() >= 2;
    if (!has_cause) {
        report_violation("an error was logged without cause: %s", line);
    }
}

bool checker_is_fenced(const struct client_job *job) {
    return answer_of(job)->attempt > 0 && !answer_of(job)->done;
}

const struct client_job *checker_awaited_job(bool with_reply_topic) {
    const int64_t alarms_us[] = {fleet_last_alarm_us(false), fleet_last_alarm_us(true)};
    for (int number = 0; number < clients_count(); number++) {
        const struct client_job *job = clients_job(number);
        const struct answer *answer = answer_of(job);
        bool is_lost = answer->removed_from &&
                       (!with_reply_topic || alarms_us[answer->must_count] >= answer->must_tell_us);
        if (!answer->done && !is_lost && (with_reply_topic || !job->has_reply_topic)) {
            return job;
        }
    }
    return NULL;
}

static char *describe_lag(const struct topic *topic) {
    for (int partition = 0; partition < topic->partition_count; partition++) {
        const struct log *log = topic->logs[partition];
        int64_t lag = log->end - MAX(log->committed, log->start);
        if (lag > 0) {
            return memory_format("%s[%d] keeps a lag of %" PRId64, topic->name, partition, lag);
        }
    }
    return NULL;
}

char *checker_unfinished(void) {
    const struct client_job *job = checker_awaited_job(broker_is_up(REPLY_BROKER));
    if (job) {
        return memory_format("%s %s", job->id,
                             answer_of(job)->removed_from ? "was lost in silence" : "never ends");
    }
    char *lag = describe_lag(cluster_topic(TOPIC_REQUESTS));
    for (int priority = 0; !lag && priority < PRIORITY_COUNT; priority++) {
        lag = describe_lag(cluster_topic(TOPIC_WORK + priority));
    }
    return lag;
}

static bool has_dead_letter(const struct client_job *job) {
    const struct log *log = topic_log(cluster_topic(TOPIC_DEAD_LETTERS), 0);
    int64_t offset = 0;
    while (offset < log->end && clients_job_in(log, offset) != job) {
        offset++;
    }
    return offset < log->end;
}

void checker_finish(void) {
    for (int number = 0; number < clients_count(); number++) {
        const struct client_job *job = clients_job(number);
        const struct answer *answer = answer_of(job);
        if (!answer->done && answer->must_tell_us > 0) {
            report_count(SEEN_REPORTED_LOSS, "%s", job->id);
        }
        if (job->kind == JOB_MALFORMED && answer->done && !answer->removed_from && !has_dead_letter(job)) {
            report_violation("%s has no dead letter", job->id);
        }
    }
}
