#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "producer-tools/batch/batch_pass.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/file_format.h"
#include "producer-tools/shared/job_flags.h"

enum {
    MAX_WINDOW = 50000 /* workers remember twice as many cancels */
};

static const struct option_spec SPECS[] = {
    {"output", OPTION_TEXT, 0, "FILE", "Where the rows go: JSON lines, or by its name CSV or TSV",
     .short_name = 'o', .flag_only = true},
    {"template", OPTION_TEXT, 0, "TEXT", "Makes a prompt of each CSV or JSONL row: 'Classify: {review}'",
     .flag_only = true},
    {"raw", OPTION_SWITCH, 0, NULL, "Continue that prompt as it is, without the chat template",
     .flag_only = true},
    {"id-column", OPTION_TEXT, 0, "NAME", "The column that gives each row's id", .flag_only = true},
    {"keep", OPTION_LIST, 0, "NAME", "A column to copy into the output", .flag_only = true},
    {"keep-all", OPTION_SWITCH, 0, NULL, "Copy all of the input's columns into the output",
     .flag_only = true},
    {"limit", OPTION_INTEGER, 0, "N", "Run only the first N jobs", NULL, 1, INT32_MAX, .flag_only = true},
    {"ordered", OPTION_SWITCH, 0, NULL, "Write the rows in the input's order", .flag_only = true},
    {"window", OPTION_INTEGER, 0, "N", "The most jobs in flight", "1024", 1, MAX_WINDOW, .flag_only = true},
    {"retry-failed", OPTION_SWITCH, 0, NULL, "Run again the lines whose rows are errors", .flag_only = true},
    {"cancel", OPTION_SWITCH, 0, NULL, "Stop the jobs that an interrupted run has left", .flag_only = true},
};

static const char *const OWN_FIELDS[] = {"id", "reply-topic", "reply-partition", "stream"};

static char delimiter_of(const char *output) {
    if (file_format_is_named(output, ".tsv")) {
        return '\t';
    }
    return file_format_is_named(output, ".csv") ? ',' : '\0';
}

static bool check_columns(const struct batch_settings *settings, struct error *error) {
    if (settings->id_column && !text_is_valid(settings->id_column, strlen(settings->id_column))) {
        return error_set(error, ERROR_SETUP, "--id-column must be UTF-8 text");
    }
    for (size_t i = 0; i < json_array_size(settings->keep); i++) {
        const json_t *name = json_array_get(settings->keep, i);
        if (!text_is_valid(json_string_value(name), json_string_length(name))) {
            return error_set(error, ERROR_SETUP, "--keep must be UTF-8 text");
        }
    }
    return !(settings->keep && settings->keep_all) ||
           error_set(error, ERROR_SETUP, "give --keep or --keep-all, not both");
}

static bool check_output(const struct batch_settings *settings, struct error *error) {
    const char *output = settings->output;
    if (file_exists(output)) {
        return true;
    }
    if (settings->cancel) {
        return error_set(error, ERROR_SETUP, "there is no run to cancel: %s does not exist", output);
    }
    if (strcmp(output, "-") == 0) {
        return error_set(error, ERROR_SETUP, "-o must name a file, so that a run can continue");
    }
    const char *format = file_format_of_name(output);
    return !format || error_set(error, ERROR_SETUP,
                                "%s names %s, which cannot be written: end the name in .jsonl, .csv or .tsv",
                                output, format);
}

static bool read_settings(struct batch_settings *settings, const struct invocation *invocation,
                          struct error *error) {
    const struct options *options = &invocation->options;
    json_t *limit = options_value(options, "limit");
    const char *input = options->arguments.count ? options->arguments.items[0] : "-";
    bool is_piped = strcmp(input, "-") == 0;
    *settings = (struct batch_settings){
        .kafka = &invocation->common.kafka,
        .input = is_piped ? NULL : input,
        .input_name = is_piped ? "standard input" : input,
        .output = json_string_value(options_value(options, "output")),
        .template = json_string_value(options_value(options, "template")),
        .id_column = json_string_value(options_value(options, "id-column")),
        .fields = json_object(),
        .keep = options_value(options, "keep"),
        .keep_all = json_is_true(options_value(options, "keep-all")),
        .has_schema = options_value(options, "schema") != NULL,
        .limit = limit ? json_integer_value(limit) : INT64_MAX,
        .window = json_integer_value(options_value(options, "window")),
        .raw = json_is_true(options_value(options, "raw")),
        .ordered = json_is_true(options_value(options, "ordered")),
        .retry_failed = json_is_true(options_value(options, "retry-failed")),
        .cancel = json_is_true(options_value(options, "cancel")),
    };
    if (!settings->output) {
        return error_set(error, ERROR_SETUP, "name the output: sluice batch INPUT -o OUTPUT.jsonl");
    }
    settings->delimiter = delimiter_of(settings->output);
    if (settings->raw && !settings->template) {
        return error_set(error, ERROR_SETUP, "--raw goes with --template");
    }
    for (size_t i = 0; i < COUNT_OF(OWN_FIELDS); i++) {
        if (options_value(options, OWN_FIELDS[i])) {
            return error_set(error, ERROR_SETUP, "sluice batch sets --%s itself: leave it out",
                             OWN_FIELDS[i]);
        }
    }
    return check_columns(settings, error) && check_output(settings, error) &&
           job_flags_apply(settings->fields, options, error);
}

static bool complete(struct batch *batch, struct error *error) {
    if (batch->state.is_cancelling && !batch_pass_cancel(batch, error)) {
        return false;
    }
    bool has_all = batch->output.row_count >= input_survey(batch->input)->record_count;
    return has_all || batch_pass_run(batch, error);
}

/* Under a new name, since the failed jobs and their answers are still in Kafka. */
static bool retry(struct batch *batch, struct error *error) {
    int64_t failed_count = batch->output.failed_count;
    if (!batch_state_renew(&batch->state, error) ||
        !output_file_drop_failed(&batch->output, input_survey(batch->input)->last_job_line, error)) {
        return false;
    }
    console_note("running %" PRId64 " failed lines again", failed_count - batch->output.failed_count);
    return batch_pass_run(batch, error);
}

static bool run_to_end(struct batch *batch, struct error *error) {
    struct output_file *output = &batch->output;
    if (!complete(batch, error) ||
        (batch->settings->retry_failed && output->failed_count > 0 && !retry(batch, error)) ||
        (batch->settings->ordered && !output_file_sort(output, error))) {
        return false;
    }
    if (output->failed_count > 0) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "%" PRId64 " of the %" PRId64
                         " rows in %s are errors; --retry-failed runs those again",
                         output->failed_count, output->row_count, output->path);
    }
    console_note("%s has all %" PRId64 " rows", output->path, output->row_count);
    return true;
}

static bool run_on_input(struct batch *batch, struct error *error) {
    const struct batch_settings *settings = batch->settings;
    const struct input_survey *survey = input_survey(batch->input);
    struct csv_rows csv = {0};
    bool succeeded = output_file_open(&batch->output, settings->output, survey->line_count, error) &&
                     batch_state_open(&batch->state, settings, survey, &batch->output, error);
    if (succeeded && batch->state.is_csv) {
        csv_rows_start(&csv, settings->delimiter, !settings->template || settings->id_column,
                       survey->kept_names);
        batch->output.csv = &csv;
    }
    succeeded = succeeded && output_file_load(&batch->output, error) &&
                (settings->cancel ? batch_pass_cancel : run_to_end)(batch, error);
    csv_rows_free(&csv);
    batch_state_free(&batch->state);
    output_file_close(&batch->output);
    return succeeded;
}

static bool run(const struct invocation *invocation, struct error *error) {
    struct batch_settings settings;
    struct batch batch = {.settings = &settings};
    bool succeeded = false;
    if (read_settings(&settings, invocation, error) && (batch.input = input_open(&settings, error))) {
        succeeded = run_on_input(&batch, error);
        input_close(batch.input);
    }
    json_decref(settings.fields);
    return succeeded;
}

const struct command COMMAND_BATCH = {
    .name = "batch",
    .usage = "[options] [INPUT] -o OUTPUT",
    .summary = "Runs a file of jobs, or standard input. The same command again continues an interrupted run.",
    .max_arguments = 1,
    .table = {"Options (flags only)", SPECS, COUNT_OF(SPECS)},
    .takes_job_fields = true,
    .partial_failure = ERROR_INVALID_REQUEST,
    .run = run,
};
