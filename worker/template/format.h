/* String formatting. */
#pragma once

#include "template/value.h"

/* Python's `pattern % values`, with %s, %r, %d, %i and %%. */
struct string format_percent(struct sandbox *sandbox, struct string pattern, struct list values);

/* Python's str.format, with {}, {0} and {name}. */
struct string format_braces(struct sandbox *sandbox, struct string pattern, struct list values,
                            const struct table *named);

/* strftime for the sandbox's time, in UTC. */
struct string format_time(struct sandbox *sandbox, struct string pattern);
