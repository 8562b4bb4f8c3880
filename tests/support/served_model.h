/* A tiny model on the CPU, loaded with all that a service needs. Any failure fails the test. */
#pragma once

#include "service/service.h"
#include "tests/support/tiny_model.h"

enum {
    SERVED_CONTEXT = 128,
    SERVED_BLOCK_SIZE = 16,
};

struct served_model {
    char *directory;
    struct checkpoint_source source;
    struct backend *backend;
    struct tokenizer *tokenizer;
    struct chat_template *chat;
    struct service_settings settings; /* with no callbacks */
};

/* Takes over `directory`, which tiny_model_write made with the default sizes. */
void served_model_open(struct served_model *served, char *directory, int block_count);
void served_model_close(struct served_model *served);
