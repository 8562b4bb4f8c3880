/* The operator's changes to the registry: default, alias, retire and restore. */
#pragma once

#include "base/options.h"
#include "registry/registry.h"

struct model_change {
    const struct verb *verb;
    char *const *names;

    /* Once planned: */
    struct registry_record record;
    char *outcome; /* what is true once the record is stored */
};

/* Reads a verb and its names. */
bool model_change_read(struct model_change *change, const struct option_list *words, bool unset,
                       struct error *error);

/* Refuses a name that is unknown, and a change that would leave an alias or the default leading nowhere. */
bool model_change_plan(struct model_change *change, const struct registry *registry, struct error *error);

void model_change_free(struct model_change *change);
