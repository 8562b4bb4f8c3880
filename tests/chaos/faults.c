/* Linked into a copy of the worker with --wrap, to make it fail at exact points, or to make it wrong.
 * The variable FAULT names what happens, and FAULT_AFTER how many chances pass first.
 * After CRAWL_AFTER steps, and until a SIGCONT, each step is slow on any machine. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fleet/prefill/frame.h"
#include "kafka/ledger.h"
#include "transport/kafka/work/stream.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker fixes these names. */
#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
WRAPPED(service_submit);
WRAPPED(model_submit_forward);
WRAPPED(stream_add);
WRAPPED(forward_send);
WRAPPED(stream_address_send);
WRAPPED(ledger_read);
WRAPPED(ledger_is_repeat);
WRAPPED(frame_header_of);

enum {
    CRAWL_STEP_US = 200000
};

static atomic_bool woken;

static void wake(int number) {
    (void)number;
    woken = true;
}

__attribute__((constructor)) static void watch_for_waking(void) {
    signal(SIGCONT, wake);
}

static void crawl(void) {
    static long steps;
    const char *after = getenv("CRAWL_AFTER");
    if (after && !woken && steps++ >= strtol(after, NULL, 10)) {
        usleep(CRAWL_STEP_US);
    }
}

static bool is_chosen(const char *fault) {
    const char *chosen = getenv("FAULT");
    return chosen && strcmp(chosen, fault) == 0;
}

static long chances_before(void) {
    const char *after = getenv("FAULT_AFTER");
    return after ? strtol(after, NULL, 10) : 0;
}

static bool strikes(const char *fault) {
    static long chances;
    return is_chosen(fault) && chances++ >= chances_before();
}

static void hang(void) {
    for (;;) {
        pause();
    }
}

static void leak(const char *text) {
    static char *volatile lost;
    lost = strdup(text);
    (void)lost;
    (void)dup(STDIN_FILENO);
}

uint64_t __wrap_service_submit(struct service *service, const struct submission *submission,
                               const struct job_callbacks *listener, void *context) {
    if (strstr(submission->body->text, "POISON") && strikes("die-of-poison")) {
        raise(SIGKILL);
    }
    if (strikes("leak")) {
        leak(submission->body->text);
    }
    if (submission->progress_count > 0 && submission->progress[0].tokens.count > 0 &&
        strikes("replay-wrongly")) {
        ((struct choice_progress *)submission->progress)->tokens.count--;
    }
    return __real_service_submit(service, submission, listener, context);
}

void __wrap_model_submit_forward(struct model *model, const struct batch *batch) {
    if (strikes("stick-in-a-step")) {
        hang();
    }
    crawl();
    __real_model_submit_forward(model, batch);
}

void __wrap_stream_add(struct stream *stream, const struct output *output) {
    if (strikes("die-in-each-run") && stream_history(stream)->choice_count > 1) {
        raise(SIGKILL);
    }
    if (is_chosen("die-at-a-token") &&
        (long)stream_history(stream)->choices[0].tokens.count >= chances_before()) {
        raise(SIGKILL);
    }
    __real_stream_add(stream, output);
    if (strikes("hang-after-a-token")) {
        hang();
    }
}

void __wrap_forward_send(const struct forward *forward, const struct kafka_record *request,
                         struct outbox *outbox, const char *topic, int32_t partition) {
    if (strikes("die-forwarding")) {
        raise(SIGKILL);
    }
    if (strikes("hang-forwarding")) {
        hang();
    }
    __real_forward_send(forward, request, outbox, topic, partition);
    if (forward->moves > 0 && strikes("hang-after-a-move")) {
        hang();
    }
}

size_t __wrap_stream_address_send(const struct address *address, struct outbox *outbox,
                                  struct record *record) {
    if (record->resumed && strikes("die-fencing")) {
        raise(SIGKILL);
    }
    return __real_stream_address_send(address, outbox, record);
}

bool __wrap_ledger_read(struct ledger *ledger, const json_t *state, int32_t partition, int64_t offset) {
    bool is_whole = __real_ledger_read(ledger, state, partition, offset);
    if (strikes("forget-jobs")) {
        ledger->job_count = 0;
    }
    return is_whole;
}

bool __wrap_ledger_is_repeat(struct ledger *ledger, int64_t sender, int64_t counter) {
    return __real_ledger_is_repeat(ledger, sender, counter) && !strikes("run-repeats");
}

struct frame_header __wrap_frame_header_of(enum frame_type type, const struct buffer *payload) {
    struct frame_header header = __real_frame_header_of(type, payload);
    if (type == FRAME_BLOCKS && strikes("die-sending-blocks")) {
        raise(SIGKILL);
    }
    if (type == FRAME_BLOCKS && strikes("freeze-sending-blocks")) {
        raise(SIGSTOP);
    }
    if (type == FRAME_BLOCKS && strikes("corrupt-blocks")) {
        payload->data[payload->length / 2] ^= 0x40;
    }
    return header;
}
/* NOLINTEND(bugprone-reserved-identifier) */
