"""The safeguards of the Kafka transport, and how each is taken out."""

from typing import NamedTuple


class Safeguard(NamedTuple):
    fault: str  # what goes wrong without it
    symptom: str  # a pattern for what the checker must then say, so that no side effect passes for it
    edits: list  # each a file's name, a piece of its text, and what replaces that


NEVER_ENDS = "never ends"
RUNS_TWICE = "after its end"
GARBLED = "is wrong|has seq|goes back|two writers|was submitted with"
THROTTLED = "RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED"
IN_INTAKE = "group->settings.topic_count == 1"


def ignoring_copies(condition):
    """A partition whose commit is gone starts afresh, if the condition holds."""
    adoption = "adopt_copy(info);"
    unless = f"if (info->status == STORED_READ || !({condition})) {adoption}"
    return ("group_ownership.c", adoption, unless)


SAFEGUARDS = [
    # Unstreamed jobs
    Safeguard(
        "a long unstreamed job starts again at each hand-over",
        NEVER_ENDS,
        [("run.c", "if (is_cut) {", "if (true) {")],
    ),
    Safeguard(
        "a first token clears the deaths of a job that runs workers out of memory",
        NEVER_ENDS,
        [("stream.c", "&& is_large &&", "&& false &&")],
    ),
    Safeguard(
        "an unstreamed job's reader gets resumed records",
        "has a resumed record",
        [("run.c", ".only_reads = run->is_unstreamed,", "")],
    ),
    Safeguard(
        "an answer that is larger than its topic allows is not split",
        "invalid_request without cause",
        [("buffered_answer.c", "refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE", "false")],
    ),
    # Stale state
    Safeguard(
        "a reset of the work group's offsets is believed",
        GARBLED,
        [ignoring_copies(f"info->stored.offset >= 0 && !({IN_INTAKE})")],
    ),
    Safeguard(
        "finished jobs run again when offsets expire",
        RUNS_TWICE,
        [ignoring_copies("info->stored.offset < 0")],
    ),
    Safeguard(
        "counters come from the clock, and new jobs are dropped as repeats after a reset",
        NEVER_ENDS,
        [
            ("forward_plan.c", "plan->sender = forward_new_sender();", ""),
            ("forward_plan.c", "plan->first_counter = 1;", "plan->first_counter = clock_unix_us();"),
            (
                "forward_plan.c",
                '#include "base/memory.h"',
                '#include "base/clock.h"\n#include "base/memory.h"',
            ),
            ignoring_copies(
                f"{IN_INTAKE} && info->stored.offset == info->copy.offset"
                ' && json_array_size(json_object_get(info->copy.state, "to")) == 0'
            ),
        ],
    ),
    Safeguard(
        "attempts go back after a reset",
        NEVER_ENDS,
        [
            (
                "group_ownership.c",
                "adopt_copy(info);",
                "adopt_copy(info); if (is_restored) info->stored.epoch = info->reserved_epoch = 0;",
            )
        ],
    ),
    Safeguard(
        "a work topic that is made again goes unnoticed",
        NEVER_ENDS,
        [("work_partition.c", "int64_t unread) {", "int64_t unread) { return;")],
    ),
    Safeguard(
        "a new topic that has grown past the old position goes unnoticed",
        NEVER_ENDS,
        [
            (
                "group_fetch.c",
                "partition->is_replaced |= snapshot->log.is_complete;",
                "partition->verified = snapshot->fetched;",
            )
        ],
    ),
    Safeguard(
        "a new topic goes unnoticed after a transaction's marker",
        NEVER_ENDS,
        [("group_fetch.c", " || message->has_broker_time;", ";")],
    ),
    Safeguard(
        "two jobs with one origin share a history",
        GARBLED,
        [
            ("takeover.c", "(int)read->key_length, read->key);", '0, "");'),
            ("takeover.c", '"%s %s", origin, id);', '"%s ", origin);'),
        ],
    ),
    # Spliced answers
    Safeguard(
        "a job is continued with another template",
        "two profiles",
        [
            ("run.c", "= stream_foreign_profile(run->stream);", "= NULL;"),
            ("stream.c", "if (*pinned->prompt && ", "if (false && "),
        ],
    ),
    Safeguard(
        "a job is continued with other weights",
        "two models",
        [("stream.c", "return !other ||", "return true ||")],
    ),
    Safeguard(
        "a job that has delivered nothing fails on other weights",
        "model_changed without cause",
        [("run.c", "error->code == ERROR_MODEL_CHANGED &&", "false &&")],
    ),
    Safeguard(
        "an orderly stop hands streams to other weights",
        "model_changed without cause",
        [("group.c", "if (drain && handler->drain", "if (false && handler->drain")],
    ),
    Safeguard(
        "other arithmetic is not told",
        "says that it is exact",
        [("lifecycle.c", "outcome->is_inexact = job->history.is_inexact;", "")],
    ),
    # Clocks
    Safeguard(
        "a timeout goes by the producer's timestamp",
        "deadline_exceeded without cause",
        [
            (
                "arrival.c",
                "message->has_broker_time ? message->timestamp_ms",
                "true ? message->timestamp_ms",
            )
        ],
    ),
    Safeguard(
        "a timeout goes by the worker's clock",
        "deadline_exceeded without cause",
        [("run.c", "producer_now_ms(run->shared->streams.link->producer) >=", "clock_unix_ms() >=")],
    ),
    Safeguard(
        "a running job's timeout goes by the worker's clock",
        "deadline_exceeded without cause",
        [("lifecycle.c", "deadline->now_ms(job->context)", "clock_unix_ms()")],
    ),
    # Quiet losses
    Safeguard(
        "a request that retention removed is not counted",
        "lost in silence",
        [("intake.c", "partition->intake->lost += end - first;", "")],
    ),
    Safeguard(
        "a queued job that retention removed is not counted",
        "lost in silence",
        [("work_partition.c", "count_lost(partition, end - first);", "")],
    ),
    Safeguard(
        "a stream whose start retention removed is continued",
        GARBLED,
        [("run.c", "if (scanned_stream_is_cut(&recovery->stream)) {", "if (false) {")],
    ),
    Safeguard(
        "a transaction's marker counts as lag",
        "keeps a lag",
        [("intake.c", "!request && partition->taken_offset > partition->plan.first_offset", "false")],
    ),
    # One job stops the rest
    Safeguard(
        "jobs for a broker that is down fill the ledger",
        NEVER_ENDS,
        [("work_partition.c", "claimed_count < MAX_LEDGER_JOBS", "claimed_count < 256")],
    ),
    Safeguard(
        "jobs for a broker that is down keep their slots",
        NEVER_ENDS,
        [("run.c", "run->is_parked = true;", "return;")],
    ),
    Safeguard(
        "a drain that waits for a broker that is down stops its partition",
        NEVER_ENDS,
        [("work_partition.c", "partition->draining &= !run->is_parked;", "")],
    ),
    Safeguard(
        "a job that kills workers is never dead-lettered",
        NEVER_ENDS,
        [("run.c", "history->runs_alone >= MAX_FAILED_ISOLATIONS", "false")],
    ),
    Safeguard(
        "a rebalance pauses every stream",
        "was paused",
        [("group.c", "if (lost) {", "if (true) {")],
    ),
    # Limits
    Safeguard(
        "commits do not adapt to a limit on their metadata",
        NEVER_ENDS,
        [("group_commit.c", "group->metadata_bytes /= 2;", "")],
    ),
    Safeguard(
        "a throttled commit is not made again",
        NEVER_ENDS,
        [
            (
                "group_commit.c",
                "= commit->refusal ? WRITE_DUE",
                f"= commit->refusal == {THROTTLED} ? WRITE_SENT : commit->refusal ? WRITE_DUE",
            )
        ],
    ),
    Safeguard(
        "only 128 request partitions are remembered",
        RUNS_TWICE,
        [("ledger.c", "MIN(index, MAX_LEDGER_MARKS - 1)", "MIN(index, 127)")],
    ),
    # Crashes and zombies
    Safeguard(
        "a repeated forward runs twice",
        RUNS_TWICE,
        [("ledger.c", "if (counter == 0) {", "if (true) {")],
    ),
    Safeguard(
        "a job writes before a commit lists it",
        RUNS_TWICE,
        [("work_partition.c", "run->state == RUN_CLAIMED && committed &&", "run->state == RUN_CLAIMED &&")],
    ),
    Safeguard(
        "a takeover does not read on to its fence",
        GARBLED,
        [
            (
                "takeover.c",
                "batch->scan.range.end = MAX(batch->scan.range.end, offset + 1);",
                "offset = 0;",
            )
        ],
    ),
    Safeguard(
        "a partition is taken from an owner who is alive",
        RUNS_TWICE,
        [("group_ownership.c", "return owner == NO_PEER ?", "return true ?")],
    ),
    Safeguard(
        "a zombie's late copy brings back an old state",
        f"{RUNS_TWICE}|{GARBLED}",
        [("group.c", "group_reserve_epoch(partition);", "")],
    ),
]
