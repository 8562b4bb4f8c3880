/* The model that the settings name, loaded with its tokenizer and chat template. */
#pragma once

#include "app/settings.h"
#include "service/service.h"

struct checkpoint {
    struct checkpoint_source *source;
    struct runner *runner;
    struct tokenizer *tokenizer;
    struct chat_template *chat;
};

/* Fills a zeroed checkpoint, downloading it if need be. Call checkpoint_free whatever the result. */
bool checkpoint_load(struct checkpoint *checkpoint, const struct settings *settings, struct error *error);
void checkpoint_free(struct checkpoint *checkpoint);

/* All but the context and the callbacks. */
struct service_settings checkpoint_service_settings(const struct checkpoint *checkpoint,
                                                    const struct settings *settings);
