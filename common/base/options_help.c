#include <string.h>

#include "base/options_parts.h"

enum {
    HELP_COLUMN = 36,
    LINE_COLUMNS = 110
};

static const char FOOTNOTE[] =
    "\nDefaults are in brackets, and --no-NAME turns a switch off. --some-option can also be given as the\n"
    "variable SLUICE_SOME_OPTION, or as the key \"some-option\" of the --config file. A flag beats a "
    "variable,\n"
    "which beats the file.\n";

static void append_flag(struct buffer *out, const struct option_spec *spec) {
    buffer_append_text(out, "  ");
    if (spec->short_name) {
        buffer_format(out, "-%c, ", spec->short_name);
    }
    bool usually_on = spec->kind == OPTION_SWITCH && spec->fallback;
    buffer_format(out, "--%s%s", usually_on ? "[no-]" : "", spec->name);
    if (spec->kind == OPTION_CHOICE) {
        buffer_append_text(out, " ");
        option_append_choices(out, spec, "|");
    } else if (spec->placeholder) {
        buffer_format(out, " %s", spec->placeholder);
    }
}

/* Appends the words of `text` from HELP_COLUMN on. The present line has `column` characters. */
static void append_wrapped(struct buffer *out, size_t column, const char *text) {
    bool needs_line = column + 2 > HELP_COLUMN;
    while (*text) {
        size_t length = strcspn(text, " ");
        if (needs_line || column + 1 + length > LINE_COLUMNS) {
            buffer_append_text(out, "\n");
            column = 0;
            needs_line = false;
        }
        int gap = column < HELP_COLUMN ? HELP_COLUMN - column : 1;
        buffer_format(out, "%*s%.*s", gap, "", (int)length, text);
        column += gap + length;
        text += length + strspn(text + length, " ");
    }
    buffer_append_text(out, "\n");
}

static void describe_option(struct buffer *out, const struct option_spec *spec) {
    struct buffer help = {0};
    buffer_append_text(&help, spec->help);
    if (spec->fallback) {
        buffer_format(&help, " (%s)", spec->fallback);
    }
    size_t start = out->length;
    append_flag(out, spec);
    append_wrapped(out, out->length - start, help.data);
    buffer_free(&help);
}

static void describe_table(struct buffer *out, const struct option_table *table) {
    buffer_format(out, "\n%s:\n", table->title);
    for (size_t i = 0; i < table->count; i++) {
        describe_option(out, &table->specs[i]);
    }
}

void options_describe(struct buffer *out, const struct program *program) {
    buffer_format(out, "Usage: %s %s\n\n%s\n", program->name, program->usage, program->summary);
    for (size_t i = 0; i < program->table_count; i++) {
        describe_table(out, &program->tables[i]);
    }
    describe_table(out, &OPTIONS_BUILT_IN);
    buffer_append_text(out, FOOTNOTE);
}
