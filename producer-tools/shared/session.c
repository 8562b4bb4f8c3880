#include "producer-tools/shared/session.h"

#include "base/clock.h"
#include "client/job_client.h"
#include "producer-tools/shared/console.h"

enum {
    STEP_MS = 100,
    ACKNOWLEDGEMENT_MS = 3 * REQUEST_MS /* enough for the election of another leader */
};

const struct producer_options ONE_OFF_WRITES = {.linger_ms = "0", .is_quiet = true, .waits_for_topics = true};

static void on_failure(void *context, const struct error *error) {
    struct session *session = context;
    if (session->has_failed) {
        return;
    }
    session->has_failed = true;
    session->failure = *error;
    /* A user who may write no topic at all gets no producer id, which is fatal to the client. */
    char cause[1];
    if (session->link.producer && rd_kafka_fatal_error(session_client(session), cause, sizeof cause) ==
                                      RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED) {
        kafka_client_lacks_right(&session->failure, "Write", "topic",
                                 session->link.topics[session->written_kind]);
    }
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct session *session = context;
    session->refusal = refusal ? refusal : session->refusal;
}

static void end_step(void *context) {
    (void)context;
}

bool session_open(struct session *session, const struct kafka_settings *settings,
                  const struct producer_options *options, struct error *error) {
    session->link = (struct kafka_link){
        .loop = event_base_new(),
        .settings = settings,
        .on_failure = on_failure,
        .context = session,
        .is_read_only = !options,
        .producer_options = options ? *options : (struct producer_options){0},
    };
    session->tick = watch_interval(session->link.loop, STEP_MS, end_step, NULL);
    if (!kafka_link_open(&session->link, error)) {
        return false;
    }
    session->outbox = options ? outbox_new(session->link.producer, on_delivery, session) : NULL;
    return !options || session_connect(session_client(session), settings, error);
}

void session_close(struct session *session) {
    if (session->link.loop) {
        outbox_close(session->outbox);
        kafka_link_close(&session->link);
        watch_free(session->tick);
        event_base_free(session->link.loop);
    }
}

static void note_waiting(const struct error *so_far) {
    console_note("waiting for Kafka: %s", so_far->message);
}

bool session_connect(rd_kafka_t *client, const struct kafka_settings *settings, struct error *error) {
    return kafka_client_connect_with_progress(client, settings, 2 * SILENCE_MS, note_waiting, error);
}

rd_kafka_t *session_client(const struct session *session) {
    return producer_client(session->link.producer);
}

bool session_ensure_topic(const struct session *session, enum topic_kind kind, struct error *error) {
    return topics_ensure(session_client(session), session->link.settings->namespace, &kind, 1, error);
}

bool session_step(struct session *session, struct error *error) {
    event_base_loop(session->link.loop, EVLOOP_ONCE);
    if (!session->has_failed) {
        return true;
    }
    session->has_failed = false; /* so that the command can still cancel its jobs */
    *error = session->failure;
    return false;
}

bool session_explain_refusal(const struct session *session, enum topic_kind kind, rd_kafka_resp_err_t refusal,
                             struct error *error) {
    return error_set(error, ERROR_SETUP, "cannot write to %s: %s", session->link.topics[kind],
                     rd_kafka_err2str(refusal));
}

bool session_flush(struct session *session, enum topic_kind kind, struct error *error) {
    const struct kafka_link *link = &session->link;
    size_t size = producer_unacknowledged(link->producer).bytes;
    int64_t began_ms = clock_monotonic_ms();
    bool is_noted = false;
    session->written_kind = kind;
    session->refusal = RD_KAFKA_RESP_ERR_NO_ERROR;
    while (producer_unacknowledged(link->producer).records > 0 && !session->refusal) {
        int64_t waited_ms = clock_monotonic_ms() - began_ms;
        if (waited_ms > SILENCE_MS && !is_noted) {
            console_note("waiting for Kafka at %s to acknowledge", link->settings->brokers);
            is_noted = true;
        }
        if (waited_ms > ACKNOWLEDGEMENT_MS) {
            session->refusal = RD_KAFKA_RESP_ERR__MSG_TIMED_OUT;
        } else if (!session_step(session, error)) {
            return false;
        }
    }
    rd_kafka_resp_err_t refusal = session->refusal;
    if (refusal == RD_KAFKA_RESP_ERR__MSG_TIMED_OUT || refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE) {
        return error_set(error, ERROR_SETUP, "Kafka did not acknowledge %zu bytes for %s: %s", size,
                         link->topics[kind], rd_kafka_err2str(refusal));
    }
    return !refusal || session_explain_refusal(session, kind, refusal, error);
}

bool session_cancel(struct session *session, const char *id, const char *origin, struct error *error) {
    if (!session_ensure_topic(session, TOPIC_CONTROL, error)) {
        return false;
    }
    job_client_cancel(&session->link, session->outbox, id, origin);
    return session_flush(session, TOPIC_CONTROL, error);
}
