#include "transport/kafka/intake/intake.h"

#include "base/memory.h"
#include "transport/kafka/intake/intake_partition.h"

/* clang-format off */
static const char *const QUEUE_SIZES[] = {
    "queued.min.messages", "1024",
    "queued.max.messages.kbytes", "1024",
    "max.partition.fetch.bytes", "131072",
    NULL,
};
/* clang-format on */

struct intake {
    struct sources sources;
    struct group *group;
};

struct intake *intake_new(const struct kafka_link *link, const struct registry_client *registry_client,
                          struct routing *routing, const struct reply_policy *policy, struct error *error) {
    struct intake *intake = memory_new(1, sizeof *intake);
    struct sources *sources = &intake->sources;
    char *name = topics_intake_group(link->settings->namespace);
    struct group_settings settings = {
        .name = name,
        .topics = &link->topics[TOPIC_REQUESTS],
        .topic_count = 1,
        .tag = "",
        .properties = QUEUE_SIZES,
        .handler = &SOURCE_HANDLER,
        .context = sources,
    };
    intake->group = group_new(link, &settings, error);
    free(name);
    if (!intake->group) {
        free(intake);
        return NULL;
    }
    struct metadata_cache *metadata_cache = metadata_cache_new(link, sources_advance, sources);
    sources->link = link;
    sources->policy = *policy;
    sources->advance_timer = watch_timer(link->loop, sources_advance, sources);
    sources->router = (struct router){link, registry_client, metadata_cache, routing, sources->advance_timer};

    /* Looked up now, so that the first job does not wait for them. */
    metadata_cache_partition_count(metadata_cache, link->topics[TOPIC_TOKENS], 1, 0);
    metadata_cache_partition_count(metadata_cache, link->work_topics.names[PRIORITY_INTERACTIVE], 1, 0);
    return intake;
}

struct group *intake_group(const struct intake *intake) {
    return intake->group;
}

struct intake_status intake_status(const struct intake *intake) {
    return sources_status(&intake->sources);
}

void intake_free(struct intake *intake) {
    group_free(intake->group);
    metadata_cache_free(intake->sources.router.metadata_cache);
    router_free(&intake->sources.router);
    watch_free(intake->sources.advance_timer);
    free(intake);
}
