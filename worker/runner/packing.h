/* Packing after the start. The first steps read matrices from the checkpoint's mapped files, more slowly and
 * to the same bits. Between steps the back end copies them into its own layout, and then the files close,
 * unless they have a WEIGHT_TABLE, which is never copied. */
#pragma once

#include "model/weight_plan.h"

/* Zeroed, but for the `plan` that model_load has filled. */
struct packing {
    struct weight_plan plan; /* zeroed once the files are closed */
    struct backend *backend;
    size_t next;       /* the first of the plan's items that is still mapped */
    int64_t earned_us; /* for packing_catch_up; the owner adds what steps take */
    int64_t since_ms;
    bool keeps_files;
};

void packing_begin(struct packing *packing, struct backend *backend);
void packing_close(struct packing *packing);

bool packing_is_done(const struct packing *packing);

/* Fails if a file that is still open has been written to, as do the next two. */
bool packing_check_files(const struct packing *packing, struct error *error);

/* For an idle model: packs for about a millisecond. */
bool packing_do_piece(struct packing *packing, struct error *error);

/* For a busy one: packs for the time that steps have earned. */
bool packing_catch_up(struct packing *packing, struct error *error);
