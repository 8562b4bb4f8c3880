/* The model runner: all that the engine does on a device. It owns the back ends and the model with its KV
 * pool, runs and samples steps, and copies blocks. Nothing above it calls a back end.
 *
 * One thread at a time, unless said otherwise. A call that fails has found that the device has failed, or
 * that the checkpoint has changed under it; no more steps may run then. */
#pragma once

#include "base/buffer.h"
#include "model/model.h"
#include "runner/step_costs.h"

struct runner;

/* As model_load. It takes over the back end and `experts_on_cpu`, also if it fails. */
struct runner *runner_load(struct backend *backend, const struct checkpoint_source *source,
                           const struct model_config *config, const struct model_settings *settings,
                           struct error *error);
/* Takes NULL. */
void runner_free(struct runner *runner);

/* Has a GPU record its graphs, so that the first job does not wait for them. */
bool runner_warm_up(struct runner *runner, struct error *error);

/* Any thread may call. */
const struct model_info *runner_model_info(const struct runner *runner);

/* Steps, in either order of kernels/backend.h. */

/* Whether the next forward pass should be submitted before this step is waited for. */
bool runner_overlaps_steps(const struct runner *runner);

bool runner_submit_forward(struct runner *runner, const struct batch *batch, struct error *error);
void runner_submit_sample(struct runner *runner, const struct sample_row *rows, int row_count);

/* The results of the latest runner_submit_sample, valid until the next wait; or NULL. */
const struct sample_result *runner_wait(struct runner *runner, struct error *error);

/* In place of those two, for a model with a pooling head: [row_count][pooled_size] for the latest pass's
 * output rows, valid until the next call; or NULL. The next pass overwrites them on the device, so these
 * steps never overlap. */
const float *runner_read_outputs(struct runner *runner, int row_count, struct error *error);

/* After a step's last wait: times it. `drafted_rows` are among `row_count`. */
void runner_end_step(struct runner *runner, int row_count, int drafted_rows);
const struct step_costs *runner_step_costs(const struct runner *runner);

/* With no step to run: does work that makes later steps faster, until there is none left or `descriptor` is
 * readable. With -1 it does all of it. */
bool runner_use_idle_time(struct runner *runner, int descriptor, struct error *error);

/* For the watchdog. The caller marks where its work on a step begins and ends; the runner starts the clock
 * anew around work of its own. Any thread may ask how long it has run, which is 0 when idle. */
void runner_set_busy(struct runner *runner, bool is_busy);
int64_t runner_busy_ms(const struct runner *runner);

/* Copies of KV blocks, between submits and in order with them. */

/* The size of a block in host memory, and the most blocks in one read or write: at least 1, and about 16 MiB
 * for all cache groups together. Any thread may call. */
size_t runner_block_bytes(const struct runner *runner);
int runner_piece_blocks(const struct runner *runner);

/* Takes host memory for `host_block_count` blocks. Only the device touches it, so swaps are not waited for.
 * The two swaps are a block_copier's functions, whose context is the runner. */
bool runner_reserve_swap(struct runner *runner, int host_block_count, struct error *error);
void runner_swap_out(void *context, int host_block, int32_t block);
void runner_swap_in(void *context, int host_block, int32_t block);

/* To and from another worker. Both wait for the device. */
bool runner_read_blocks(struct runner *runner, struct buffer *out, const int32_t *blocks, int count,
                        struct error *error);
bool runner_write_blocks(struct runner *runner, const int32_t *blocks, int count, const char *bytes,
                         struct error *error);
