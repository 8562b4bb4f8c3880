#include "producer-tools/places.h"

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

struct reader_rule *places_find(struct places *places, const struct stream_record *record) {
    struct digest key = stream_key(record);
    struct reader_rule *place = map_get(&places->recent, &key, sizeof key);
    if (place) {
        return place;
    }
    place = map_remove(&places->older, &key, sizeof key);
    if (!place) {
        place = memory_new(1, sizeof *place);
        place->next_seq = SEQ_NONE;
    }
    if (places->recent.count == GENERATION_STREAMS) {
        map_free(&places->older, free);
        places->older = places->recent;
        places->recent = (struct map){0};
    }
    map_put(&places->recent, &key, sizeof key, place);
    return place;
}

void places_free(struct places *places) {
    map_free(&places->recent, free);
    map_free(&places->older, free);
}
