/* Gathers the outputs and events of the engine's next report. Each call copies what it is given. */
#pragma once

#include "engine/engine.h"

/* A zeroed one is empty. */
struct report_builder {
    struct engine_report report;
    size_t output_capacity;
    size_t event_capacity;
    size_t reply_capacity;
};

void report_add_output(struct report_builder *builder, uint64_t handle, const struct output *output);
void report_add_error(struct report_builder *builder, uint64_t handle, const struct error *error);
void report_add_event(struct report_builder *builder, const struct cache_event *event, int block_size);

/* Takes ownership of the reply's bytes. */
void report_add_reply(struct report_builder *builder, const struct prefix_reply *reply);

/* Hands over what was gathered, and leaves the builder empty. */
struct engine_report *report_finish(struct report_builder *builder);
