/* The exact reader's rule, for one job's stream: a record is stale when it follows `done`, or when its
 * `attempt` is below the highest seen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zeroed before the first record. */
struct reader_rule {
    int64_t attempt;
    bool done;
};

/* Whether the stream's next record counts. */
static inline bool reader_rule_accept(struct reader_rule *rule, int64_t attempt, bool done) {
    if (rule->done || attempt < rule->attempt) {
        return false;
    }
    rule->attempt = attempt;
    rule->done = done;
    return true;
}
