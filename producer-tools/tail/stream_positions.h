/* A reader's place in each of many streams, in bounded memory: those not heard from for longest are
 * forgotten. A zeroed one is empty. */
#pragma once

#include "base/map.h"
#include "producer-tools/shared/stream_text.h"

struct stream_positions {
    struct map recent;
    struct map older;
};

/* The place in the record's stream, valid until the next call. An unknown stream is joined on its way. */
struct reader_rule *stream_positions_find(struct stream_positions *stream_positions,
                                          const struct stream_record *record);

void stream_positions_free(struct stream_positions *stream_positions);
