#include "producer-tools/batch/input.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "producer-tools/batch/input_file.h"
#include "producer-tools/batch/kept_columns.h"
#include "producer-tools/batch/line_request.h"
#include "producer-tools/batch/prompt_template.h"
#include "producer-tools/shared/bulk_client.h"
#include "producer-tools/shared/file_format.h"
#include "producer-tools/shared/job_format.h"
#include "producer-tools/shared/job_line.h"
#include "protocol/envelope.h"
#include "protocol/json_slice.h"
#include "protocol/json_text.h"

enum {
    ADDRESS_BYTES = 1024 /* room for what bulk_client_publish adds */
};

struct input {
    const struct batch_settings *settings;
    struct prompt_template template;
    json_t *overrides;
    struct input_file file;
    struct lines lines;
    struct csv_reader csv_reader; /* of a CSV file */
    struct cells cells;           /* of the latest row */
    struct buffer salvaged;       /* what they borrow, if that is no valid JSON */
    struct kept_columns kept;
    int64_t taken_count;
    struct input_survey survey;
};

static int64_t present_line(const struct input *input) {
    return input->cells.csv_reader ? input->csv_reader.line : input->lines.number;
}

static bool advance(struct input *input) {
    return input->cells.csv_reader ? csv_reader_next(&input->csv_reader) : lines_next_filled(&input->lines);
}

bool input_next(struct input *input, int64_t *line, struct error *error) {
    bool has_next = input->taken_count < input->survey.job_count && advance(input);
    input->taken_count += has_next;
    *line = has_next ? present_line(input) : 0;
    return input_file_check_reads(&input->file, error);
}

void input_rewind(struct input *input) {
    input->taken_count = 0;
    if (input->cells.csv_reader) {
        csv_reader_rewind(&input->csv_reader);
    } else {
        lines_rewind(&input->lines);
    }
}

/* Of a row that is malformed, `cells` has what can still be read. */
static bool read_cells(struct input *input, struct error *error) {
    if (input->cells.csv_reader) {
        return csv_reader_check_width(&input->csv_reader, error);
    }
    bool is_valid = job_line_scan(&input->cells.object, &input->lines, error);
    if (!is_valid) {
        job_line_salvage(&input->cells.object, &input->salvaged, &input->lines);
    }
    return is_valid;
}

static char *copy_member(const struct json_slice *object, const char *name) {
    struct json_slice value = json_slice_member(object, name);
    struct buffer text = {0};
    if (value.text && !job_line_is_nan(&value)) {
        job_line_append_value(&text, &value);
    }
    return text.data;
}

static bool compose_from_template(const struct input *input, struct buffer *members, struct error *error) {
    struct buffer prompt = {0};
    bool filled = true;
    size_t fixed_length = 0;
    for (size_t i = 0; filled && i < input->template.count && prompt.length <= MAX_JOB_BYTES; i++) {
        const struct prompt_part *part = &input->template.parts[i];
        buffer_append(&prompt, buffer_text(&part->text), part->text.length);
        fixed_length += part->text.length;
        filled = !part->column || cells_append_text(&prompt, &input->cells, part->column, error);
    }
    if (filled && prompt.length == fixed_length) {
        filled = error_set(error, ERROR_INVALID_REQUEST, "the template's columns are empty in this row");
    }
    if (filled) {
        bool raw = input->settings->raw;
        buffer_append_text(members, raw ? ",\"prompt\":" : ",\"messages\":[{\"role\":\"user\",\"content\":");
        json_text_append_string(members, buffer_text(&prompt), prompt.length);
        buffer_append_text(members, raw ? "" : "}]");
        job_line_append_members(members, &(struct json_slice){0}, input->overrides);
    }
    buffer_free(&prompt);
    return filled;
}

static void line_info_job_line(struct line_info *line_info, const struct input *input) {
    const struct json_slice *object = &input->cells.object;
    if (!line_info->id && !input->survey.is_openai) {
        line_info->id = copy_member(object, "id");
    }
    if (!line_info->id) {
        line_info->id = copy_member(object, "custom_id");
    }
    if (!line_info->metadata) {
        line_info->metadata = copy_member(object, "metadata");
    }
}

/* Fills in all that it can, whatever the result. */
static bool read_line_info(struct line_info *line_info, const struct input *input, struct error *error) {
    const struct batch_settings *settings = input->settings;
    struct buffer id = {0};
    struct buffer kept = {0};
    bool is_whole = kept_columns_append(&kept, &input->kept, &input->cells, error);
    is_whole &= !settings->id_column || cells_append_json(&id, &input->cells, settings->id_column, error);
    json_t *metadata = json_object_get(settings->fields, "metadata");
    struct buffer given = {0};
    if (metadata) {
        wide_json_dump(&given, metadata, JSON_COMPACT | JSON_REAL_PRECISION(15));
    }
    *line_info = (struct line_info){
        .line = present_line(input),
        .id = id.data,
        .metadata = given.data,
        .kept = kept.data,
    };
    if (!settings->template) {
        line_info_job_line(line_info, input);
    }
    return is_whole;
}

static bool compose_jobs(struct input *input, struct line_jobs *jobs, struct line_info *line_info,
                         const char *run_name, struct error *error) {
    if (input->settings->template) {
        return compose_from_template(input, line_jobs_add(jobs), error);
    }
    return line_request_compose(jobs, line_info, &input->cells.object, input->overrides, run_name, error);
}

static bool read_row(struct input *input, struct line_info *line_info, struct error *error) {
    struct error later;
    bool is_valid = read_cells(input, error);
    return read_line_info(line_info, input, is_valid ? error : &later) && is_valid;
}

bool input_compose(struct input *input, struct line_jobs *jobs, struct line_info *line_info,
                   const char *run_name, struct error *error) {
    if (!read_row(input, line_info, error) || !compose_jobs(input, jobs, line_info, run_name, error)) {
        return false;
    }
    line_info->has_format = job_format_is_given(&jobs->members[0]);
    for (size_t i = 0; i < jobs->count; i++) {
        if (jobs->members[i].length > MAX_JOB_BYTES - ADDRESS_BYTES) {
            return error_set(error, ERROR_INVALID_REQUEST, "the job is larger than %d bytes", MAX_JOB_BYTES);
        }
    }
    return true;
}

bool input_check(struct input *input, struct error *error) {
    return input_file_check(&input->file, error);
}

/* Such as .jsonl, .ndjson or .json.gz. */
static bool is_named_json(const struct input *input) {
    char *name = memory_copy_text(basename(input->settings->input_name));
    char *extension = strrchr(name, '.');
    if (extension && input->file.decompressor && !strcasestr(extension, "json")) {
        *extension = '\0';
        extension = strrchr(name, '.');
    }
    bool is_json = extension && strcasestr(extension, "json");
    free(name);
    return is_json;
}

static bool choose_format(struct input *input, struct error *error) {
    const struct batch_settings *settings = input->settings;
    if (!lines_next_filled(&input->lines)) {
        return error_set(error, ERROR_SETUP, "it is empty");
    }
    const char *start = input->lines.text.data + strspn(input->lines.text.data, " \t");
    char second = start[*start ? 1 + strspn(start + 1, " \t") : 0];
    bool opens_array = *start == '[' && (second == '{' || !second);
    bool is_json = opens_array || *start == '{' || !settings->template || is_named_json(input);
    /* An array that ends on its line, with more lines after it, is only a bad line. */
    if (opens_array && (start[strlen(start) - 1] != ']' || !lines_next_filled(&input->lines))) {
        return error_set(error, ERROR_SETUP, "it is a JSON array: make JSON lines of it with jq -c '.[]'");
    }
    if (is_json) {
        lines_rewind(&input->lines);
        return true;
    }
    input->cells.csv_reader = &input->csv_reader;
    json_t *wanted = json_array();
    for (size_t i = 0; i + 1 < input->template.count; i++) {
        json_array_append_new(wanted, json_string(input->template.parts[i].column));
    }
    if (settings->id_column) {
        json_array_append_new(wanted, json_string_nocheck(settings->id_column));
    }
    json_array_extend(wanted, settings->keep);
    bool opened = csv_reader_open(&input->csv_reader, &input->lines, wanted, error);
    json_decref(wanted);
    return opened;
}

/* The first line that can be a job says whether the file is OpenAI's. */
static bool try_line(struct input *input, struct error *error) {
    struct buffer members = {0};
    struct line_info line_info;
    bool usable = read_row(input, &line_info, error) &&
                  (!input->settings->template || compose_from_template(input, &members, error));
    input->survey.is_openai = usable && !input->settings->template &&
                              json_slice_member(&input->cells.object, "custom_id").text &&
                              json_slice_member(&input->cells.object, "body").text;
    line_info_free(&line_info);
    buffer_free(&members);
    return usable || error_prefix(error, "line %" PRId64, present_line(input));
}

static bool count_jobs(struct input *input, struct error *error) {
    bool usable = false;
    int64_t count = 0;
    struct error later;
    error_set(error, ERROR_SETUP, "it has no rows under its header");
    while (advance(input)) {
        if (kept_columns_want_rows(&input->kept)) {
            read_cells(input, &later);
            kept_columns_scan(&input->kept, &input->cells);
        }
        usable = usable || try_line(input, count == 0 ? error : &later);
        if (++count <= input->settings->limit) {
            input->survey.last_job_line = present_line(input);
        }
    }
    input->survey.record_count = count;
    input->survey.job_count = MIN(count, input->settings->limit);
    input->survey.line_count = input->lines.number;
    if (input->csv_reader.fault.code) {
        *error = input->csv_reader.fault;
        return false;
    }
    if (!usable && !input->cells.csv_reader) {
        error_prefix(error, "no line can be used%s",
                     input->settings->template ? "" : " (a CSV file needs --template)");
    }
    return usable && kept_columns_check(&input->kept, error);
}

static bool survey(struct input *input, struct error *error) {
    lines_rewind(&input->lines);
    bool is_usable = choose_format(input, error) && count_jobs(input, error);
    /* Damage to an archive may show only in the checksum at its end. */
    if (is_usable || input->file.decompressor) {
        input->survey.digest = input_file_digest(&input->file);
    }
    if (!input_check(input, error)) {
        return false;
    }
    if (!is_usable && file_format_looks_binary(input->lines.file)) {
        error_set(error, ERROR_SETUP,
                  "it is not UTF-8 text; CSV and JSON lines are read, also in gzip or zstd");
    }
    error->code = is_usable ? ERROR_NONE : ERROR_SETUP;
    return is_usable || error_prefix(error, "%s", input->file.name);
}

static bool open_file(struct input *input, struct error *error) {
    bool opened = input_file_open(&input->file, input->settings, error);
    input->lines.file = input->file.text;
    return opened;
}

struct input *input_open(const struct batch_settings *settings, struct error *error) {
    struct input *input = memory_new(1, sizeof *input);
    input->settings = settings;
    input->kept = kept_columns_start(settings);
    input->survey.kept_names = input->kept.names;
    input->overrides = json_pack("{s:s, s:b, s:n}", "priority", "batch", "stream", false, "stream_options");
    json_object_update(input->overrides, settings->fields);
    json_object_set_new(input->overrides, "metadata", json_null());
    bulk_client_reserve_fields(input->overrides);
    if ((settings->template && !prompt_template_read(&input->template, settings->template, error)) ||
        !open_file(input, error) || !survey(input, error)) {
        input_close(input);
        return NULL;
    }
    return input;
}

const struct input_survey *input_survey(const struct input *input) {
    return &input->survey;
}

void input_close(struct input *input) {
    csv_reader_close(&input->csv_reader);
    lines_close(&input->lines);
    prompt_template_free(&input->template);
    json_decref(input->overrides);
    json_decref(input->kept.names);
    buffer_free(&input->salvaged);
    free(input);
}
