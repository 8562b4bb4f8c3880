/* Apart from the lookups that fill a view, so that the simulator can stand in for those alone. */
#include <stdlib.h>

#include "transport/kafka/consumer/member.h"

void group_view_free(struct group_view *view) {
    for (size_t i = 0; i < view->peer_count; i++) {
        free(view->peers[i].id);
        free(view->peers[i].tag);
    }
    for (size_t i = 0; i < view->partition_count; i++) {
        free(view->partitions[i].commit.metadata);
    }
    free(view->peers);
    free(view->partitions);
    *view = (struct group_view){0};
}
