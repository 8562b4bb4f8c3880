#pragma once

/* The most urgent first. */
enum priority {
    PRIORITY_INTERACTIVE,
    PRIORITY_BATCH,
    PRIORITY_COUNT
};
