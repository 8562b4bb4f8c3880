/* The matrices that a back end still reads from the checkpoint's files, and their return. */
#pragma once

#include "model/weight_plan.h"

/* A zeroed one has none. */
struct loans {
    struct backend *backend;
    struct weight_plan plan; /* zeroed once all are returned */
    size_t next;             /* the first of its items that is still lent */
    int64_t since_ms;
};

/* Takes over a plan that the loader has carried out, leaving it zeroed. */
void loans_open(struct loans *loans, struct weight_plan *plan, struct backend *backend);
void loans_close(struct loans *loans);

bool loans_remain(const struct loans *loans);

/* Fails if a file that is still open has been written to. */
bool loans_check_files(const struct loans *loans, struct error *error);

/* Has the back end pack for `duration_us`, and a piece longer. After the last piece it closes the files.
 * Fails as loans_check_files does. */
bool loans_pack(struct loans *loans, int64_t duration_us, struct error *error);
