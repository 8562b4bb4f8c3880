#include "tests/support/json_lines.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/wide_json.h"

void json_lines_serve(json_t *(*answer)(json_t *request)) {
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        json_t *request = wide_json_load(line, strlen(line), JSON_ALLOW_NUL, NULL);
        json_t *reply = answer(request);
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }
    free(line);
}
