#pragma once

/* The prefix and 128 random bits in hex, for the caller to free. */
char *random_id_new(const char *prefix);
