/* Drafts the tokens that followed an earlier occurrence of a sequence's last few (prompt lookup). It learns
 * how often its drafts come true, whether or not they are used. */
#pragma once

#include "scheduler/proposer.h"

extern const struct proposer NGRAM_PROPOSER;
