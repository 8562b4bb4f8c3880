/* Prints the tables of fields as a line of JSON. Then, for each job on standard input, one to a line, prints
 * the worker's error as a JSON string, or null. No model is involved. */
#include <stdio.h>

#include "base/memory.h"
#include "protocol/envelope.h"
#include "request/request.h"

static void print_line(json_t *value) {
    json_dumpf(value, stdout, JSON_ENCODE_ANY);
    putchar('\n');
    json_decref(value);
}

static void print_tables(void) {
    json_t *fields = json_object();
    for (int id = 0; id < FIELD_COUNT; id++) {
        const struct field *field = &JOB_FIELDS[id];
        json_object_set_new(fields, field->name,
                            json_pack("[ff]", (double)field->minimum, (double)field->maximum));
    }
    json_t *inert = json_object();
    for (size_t i = 0; i < IGNORED_FIELD_COUNT; i++) {
        const struct ignored_field *field = &IGNORED_FIELDS[i];
        json_t *neutral = json_array();
        for (size_t j = 0; j < COUNT_OF(field->neutral) && field->neutral[j]; j++) {
            json_array_append_new(neutral, json_loads(field->neutral[j], JSON_DECODE_ANY, NULL));
        }
        json_object_set_new(inert, field->name, neutral);
    }
    print_line(json_pack("{soso}", "ranges", fields, "neutral", inert));
}

int main(void) {
    print_tables();
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;
    while ((length = getline(&line, &capacity, stdin)) > 0) {
        const struct sampling defaults = {0};
        struct envelope envelope;
        struct request request = {0};
        struct error error;
        struct job_body *body = job_body_borrow(line, length);
        bool valid =
            envelope_read(&envelope, body, 0, &error) && request_read(&request, body, &defaults, &error);
        print_line(valid ? json_null() : json_string(error.message));
        job_body_free(body);
        request_free(&request);
        envelope_free(&envelope);
    }
    free(line);
    return 0;
}
