/* A reader's place in each of many streams, in bounded memory: those not heard from for longest are
 * forgotten. A zeroed one is empty. */
#pragma once

#include "base/map.h"
#include "producer-tools/stream.h"

struct places {
    struct map recent;
    struct map older;
};

/* The place in the record's stream, valid until the next call. An unknown stream is joined on its way. */
struct reader_rule *places_find(struct places *places, const struct stream_record *record);

void places_free(struct places *places);
