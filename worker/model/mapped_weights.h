/* The matrices that a back end still reads from the checkpoint's files, and their return. */
#pragma once

#include "model/weight_plan.h"

/* A zeroed one has none. */
struct mapped_weights {
    struct backend *backend;
    struct weight_plan plan; /* zeroed once all are returned */
    size_t next;             /* the first of its items that is still lent */
    int64_t since_ms;
};

/* Takes over a plan that the loader has carried out, leaving it zeroed. */
void mapped_weights_open(struct mapped_weights *mapped_weights, struct weight_plan *plan,
                         struct backend *backend);
void mapped_weights_close(struct mapped_weights *mapped_weights);

bool mapped_weights_remain(const struct mapped_weights *mapped_weights);

/* Fails if a file that is still open has been written to. */
bool mapped_weights_check_files(const struct mapped_weights *mapped_weights, struct error *error);

/* Has the back end pack for `duration_us`, and a piece longer. After the last piece it closes the files.
 * Fails as mapped_weights_check_files does. */
bool mapped_weights_pack(struct mapped_weights *mapped_weights, int64_t duration_us, struct error *error);
