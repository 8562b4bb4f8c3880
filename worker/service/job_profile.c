#include "service/job_profile.h"

#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

#include "base/memory.h"

enum {
    MAX_IDLE_PROFILES = 4
};

struct cached_profile {
    TAILQ_ENTRY(cached_profile) link;
    char *text;
    int users;

    pthread_mutex_t lock; /* over the rest, until it is compiled */
    bool is_compiled;
    struct preparer preparer;
    struct chat_template *chat; /* NULL if compiling failed */
    struct error error;
};

struct profile_cache {
    const struct preparer *own;
    TAILQ_HEAD(, cached_profile) profiles; /* the least recently released comes first */
    int idle_count;
};

char *job_profile_write(const struct preparer *preparer) {
    json_t *profile = json_pack("{so so sb si}", "chat_template", chat_template_export(preparer->chat),
                                "defaults", defaults_export(&preparer->defaults), "force_think",
                                preparer->force_think, "max_length", prepare_max_length(&preparer->info));
    const struct chosen_forms *forms = &preparer->tool_use.chosen;
    json_object_update_new(profile, json_pack("{ss* ss*}", "tool_call_parser",
                                              forms->calls ? forms->calls->name : NULL, "reasoning_parser",
                                              forms->reasoning ? forms->reasoning->name : NULL));
    char *text = json_dumps(profile, JSON_COMPACT | JSON_SORT_KEYS | DEFAULTS_JSON_FLAGS);
    json_decref(profile);
    return text;
}

/* A member that this build does not know may change the job, so it refuses the profile. */
static bool unpack(struct cached_profile *profile, json_t *root) {
    struct preparer *preparer = &profile->preparer;
    json_t *template = NULL;
    json_t *defaults = NULL;
    int force_think = 0;
    const char *calls = NULL;
    const char *reasoning = NULL;
    if (json_unpack(root, "{so so sb si s?s s?s !}", "chat_template", &template, "defaults", &defaults,
                    "force_think", &force_think, "max_length", &preparer->pinned_max_length,
                    "tool_call_parser", &calls, "reasoning_parser", &reasoning) != 0 ||
        !chosen_forms_find(&preparer->tool_use.chosen, calls, reasoning, &profile->error) ||
        !json_is_object(defaults) || preparer->pinned_max_length < 1) {
        return error_set(&profile->error, ERROR_INVALID_REQUEST,
                         "they are damaged, or a later version of Sluice wrote them");
    }
    preparer->force_think = force_think;
    if (defaults_import(&preparer->defaults, defaults, preparer->info.config.vocabulary_size,
                        &profile->error)) {
        profile->chat = chat_template_import(template, &profile->error);
    }
    return profile->chat != NULL;
}

static void compile(struct cached_profile *profile) {
    json_t *root = json_loads(profile->text, JSON_ALLOW_NUL, NULL);
    if (unpack(profile, root)) {
        profile->preparer.chat = profile->chat;
        profile->preparer.tool_use = tool_use_of(profile->chat, profile->preparer.tool_use.chosen);
    }
    json_decref(root);
}

const struct preparer *cached_profile_preparer(struct cached_profile *profile, struct error *error) {
    pthread_mutex_lock(&profile->lock);
    if (!profile->is_compiled) {
        compile(profile);
        profile->is_compiled = true;
    }
    pthread_mutex_unlock(&profile->lock);
    if (!profile->chat) {
        *error = profile->error;
        return NULL;
    }
    return &profile->preparer;
}

struct profile_cache *profile_cache_new(const struct preparer *own) {
    struct profile_cache *cache = memory_new(1, sizeof *cache);
    cache->own = own;
    TAILQ_INIT(&cache->profiles);
    return cache;
}

static void free_profile(struct cached_profile *profile) {
    chat_template_free(profile->chat);
    defaults_free(&profile->preparer.defaults);
    pthread_mutex_destroy(&profile->lock);
    free(profile->text);
    free(profile);
}

void profile_cache_free(struct profile_cache *cache) {
    for (struct cached_profile *profile = TAILQ_FIRST(&cache->profiles), *next; profile; profile = next) {
        next = TAILQ_NEXT(profile, link);
        free_profile(profile);
    }
    free(cache);
}

struct cached_profile *profile_cache_acquire(struct profile_cache *cache, const char *text) {
    struct cached_profile *profile;
    TAILQ_FOREACH (profile, &cache->profiles, link) {
        if (strcmp(profile->text, text) == 0) {
            cache->idle_count -= profile->users++ == 0;
            return profile;
        }
    }
    profile = memory_new(1, sizeof *profile);
    profile->text = memory_copy_text(text);
    profile->users = 1;
    profile->preparer.info = cache->own->info;
    profile->preparer.tokenizer = cache->own->tokenizer;
    pthread_mutex_init(&profile->lock, NULL);
    TAILQ_INSERT_TAIL(&cache->profiles, profile, link);
    return profile;
}

static void evict(struct profile_cache *cache) {
    struct cached_profile *oldest = TAILQ_FIRST(&cache->profiles);
    while (oldest->users > 0) {
        oldest = TAILQ_NEXT(oldest, link);
    }
    TAILQ_REMOVE(&cache->profiles, oldest, link);
    cache->idle_count--;
    free_profile(oldest);
}

void profile_cache_release(struct profile_cache *cache, struct cached_profile *profile) {
    if (!profile || --profile->users > 0) {
        return;
    }
    TAILQ_REMOVE(&cache->profiles, profile, link);
    TAILQ_INSERT_TAIL(&cache->profiles, profile, link);
    if (++cache->idle_count > MAX_IDLE_PROFILES) {
        evict(cache);
    }
}
