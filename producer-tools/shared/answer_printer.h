/* Shows one job's stream: choice after choice, or its records as they are. Of a choice, the reasoning goes to
 * standard error; the text goes to standard output, and after it each call as a line of JSON. */
#pragma once

#include "base/buffer.h"
#include "producer-tools/shared/stream_text.h"
#include "protocol/fields.h"
#include "protocol/tool_calls.h"

/* What has come of a choice, and is not written yet. */
struct shown_choice {
    struct buffer reasoning;
    struct buffer text;
    struct tool_calls calls;
    bool begun;
    bool finished;
};

/* Zeroed but for `console`, `as_json` and `has_format`. */
struct answer_printer {
    struct console console;
    bool as_json;
    bool has_format; /* the job holds its answer to a grammar, or it has a call */
    bool is_cut_off; /* so a choice that ends in `length` is of no use */
    struct reader_rule rule;
    int shown_choice; /* the one being written; later ones are held until it has finished */
    bool in_reasoning_line;
    struct shown_choice choices[MAX_CHOICES];
    struct error failure; /* unless ERROR_NONE, why the job has no whole answer */
};

/* Takes the stream's next record. After the one that is done, `rule.done` is set. */
void answer_printer_add(struct answer_printer *printer, const struct stream_record *record);

void answer_printer_free(struct answer_printer *printer);
