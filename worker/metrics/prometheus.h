/* A worker's figures in Prometheus's text format. docs/metrics.md lists them. */
#pragma once

#include "metrics/metrics.h"

void prometheus_write(struct buffer *out, const struct metrics_source *source);
