/* Which experts a row goes to, and with what shares. */
#pragma once

#include <stdbool.h>

enum {
    MAX_EXPERTS = 512,
    MAX_CHOSEN_EXPERTS = 16
};

/* Scores become affinities, by softmax or by sigmoid. Experts are chosen by affinity plus their bias, if they
 * have one; ties go to the lower id. Shares are the chosen affinities. */
struct gating {
    int experts;
    int chosen;
    bool sigmoid;
    /* Unless 0 or 1, the experts form this many runs of equal length, each as good as the sum of its
     * `group_leaders` best, and only the `chosen_groups` best runs are chosen from. */
    int groups;
    int chosen_groups;
    int group_leaders; /* 1 or 2 */
    bool normalize;    /* the shares are divided by their sum */
    float scale;       /* and then multiplied by this */
};
