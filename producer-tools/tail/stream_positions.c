#include "producer-tools/tail/stream_positions.h"

#include <string.h>

#include "base/digest.h"
#include "base/memory.h"

enum {
    GENERATION_STREAMS = 50000
};

/* Of one size, however long the id is. */
static struct digest stream_key(const struct stream_record *record) {
    struct digester *digester = digester_new();
    digester_add_field(digester, "id", record->id, strlen(record->id));
    digester_add_field(digester, "origin", record->origin, strlen(record->origin));
    struct digest key = digester_finish(digester);
    digester_free(digester);
    return key;
}

struct reader_rule *stream_positions_find(struct stream_positions *stream_positions,
                                          const struct stream_record *record) {
    struct digest key = stream_key(record);
    struct reader_rule *position = map_get(&stream_positions->recent, &key, sizeof key);
    if (position) {
        return position;
    }
    position = map_remove(&stream_positions->older, &key, sizeof key);
    if (!position) {
        position = memory_new(1, sizeof *position);
        position->next_seq = SEQ_NONE;
    }
    if (stream_positions->recent.count == GENERATION_STREAMS) {
        map_free(&stream_positions->older, free);
        stream_positions->older = stream_positions->recent;
        stream_positions->recent = (struct map){0};
    }
    map_put(&stream_positions->recent, &key, sizeof key, position);
    return position;
}

void stream_positions_free(struct stream_positions *stream_positions) {
    map_free(&stream_positions->recent, free);
    map_free(&stream_positions->older, free);
}
