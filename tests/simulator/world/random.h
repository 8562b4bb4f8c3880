/* The one source of chance in a run, so that a seed replays exactly. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void random_seed(uint64_t seed);
uint64_t random_bits(void);

/* Both ends included. */
int64_t random_between(int64_t least, int64_t most);

bool random_one_in(int count);

/* A hash of both. It does not advance the generator. */
uint64_t random_mix(uint64_t left, uint64_t right);
