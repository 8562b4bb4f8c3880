#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/options.h"

#define AT(member) offsetof(struct values, member)
#define WORDS(...) ((char *const[]){__VA_ARGS__, NULL})
#define NO_WORDS ((char *const[]){NULL})

struct values {
    bool caching;
    bool once;
    int length;
    double share;
    const char *name;
    int colour;
    struct option_list stops;
    const char *extra;
    struct option_list kafka;
    const char *model;
    struct option_list keys;
};

static const char *const COLOURS[] = {"red", "green", NULL};

static const struct option_spec FIRST[] = {
    {"use-caching", OPTION_SWITCH, AT(caching), NULL, "Caches", "on"},
    {"max-length", OPTION_INTEGER, AT(length), "N", "Limits", "16", -1, 100, .short_name = 'l'},
    {"share", OPTION_REAL, AT(share), "SHARE", "Shares", NULL, 0, 1},
    {"name", OPTION_TEXT, AT(name), "NAME", "Names"},
    {"colour", OPTION_CHOICE, AT(colour), NULL, "Colours", "red", .choices = COLOURS},
};

static const struct option_spec SECOND[] = {
    {"stop", OPTION_LIST, AT(stops), "TEXT", "Stops"},
    {"key", OPTION_LIST, AT(keys), "KEY", "Opens", .lists_keys = true},
    {"extra", OPTION_JSON, AT(extra), "JSON", "Adds"},
    {"kafka", OPTION_PAIRS, AT(kafka), "KEY=VALUE", "Sets", .short_name = 'X'},
    {"model", OPTION_TEXT, AT(model), "NAME", "Asks", .flag_only = true},
    {"once", OPTION_SWITCH, AT(once), NULL, "Ends", .flag_only = true},
};

static const char *const OTHERS[] = {"model", "threads", NULL};

struct fixture {
    char path[32];
    struct values values;
    struct option_table tables[2];
    struct program program;
    struct options options;
    struct error error;
};

static int set_up(void **state) {
    struct fixture *fixture = memory_new(1, sizeof *fixture);
    *fixture = (struct fixture){
        .path = "/tmp/sluice-test-XXXXXX",
        .tables = {{"First", FIRST, COUNT_OF(FIRST), &fixture->values},
                   {"Second", SECOND, COUNT_OF(SECOND), &fixture->values}},
        .program = {"tool", "[WORD]", "Does things.", fixture->tables, 2, OTHERS, .max_arguments = 1},
    };
    *state = fixture;
    clearenv();
    return close(mkstemp(fixture->path));
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    options_free(&fixture->options);
    unlink(fixture->path);
    free(fixture);
    return 0;
}

static void use_file(const struct fixture *fixture, const char *text) {
    FILE *file = fopen(fixture->path, "w");
    fputs(text, file);
    fclose(file);
    setenv("SLUICE_CONFIG", fixture->path, true);
}

static enum options_result read_words(struct fixture *fixture, char *const *words) {
    options_free(&fixture->options);
    fixture->values = (struct values){0};
    return options_read(&fixture->options, &fixture->program, words, &fixture->error);
}

static const struct values *accepted(struct fixture *fixture, char *const *words) {
    if (read_words(fixture, words) != OPTIONS_RUN) {
        fail_msg("%s", fixture->error.message);
    }
    return &fixture->values;
}

/* Wherever a test has a secret, it is spelt "hunter2". */
static void assert_refused(struct fixture *fixture, char *const *words, const char *reason) {
    assert_int_equal(read_words(fixture, words), OPTIONS_FAILED);
    if (!strstr(fixture->error.message, reason) || strstr(fixture->error.message, "hunter2")) {
        fail_msg("wanted \"%s\", and no secret, in: %s", reason, fixture->error.message);
    }
}

static void assert_list(struct option_list list, char *const *expected) {
    size_t count = 0;
    for (; count < list.count && expected[count]; count++) {
        assert_string_equal(list.items[count], expected[count]);
    }
    assert_int_equal(list.count, count);
    assert_null(expected[count]);
}

static void a_flag_beats_a_variable_beats_the_file_beats_the_default(void **state) {
    assert_int_equal(accepted(*state, NO_WORDS)->length, 16);
    use_file(*state, "{\"max_length\": 1.0}");
    assert_int_equal(accepted(*state, NO_WORDS)->length, 1);
    setenv("SLUICE_MAX_LENGTH", "0", true);
    assert_int_equal(accepted(*state, NO_WORDS)->length, 0);
    assert_int_equal(accepted(*state, WORDS("--max-length", "3"))->length, 3);
}

static void an_empty_variable_and_a_null_are_absent(void **state) {
    use_file(*state, "{\"max-length\": null, \"name\": \"file\"}");
    setenv("SLUICE_NAME", "", true);
    const struct values *values = accepted(*state, NO_WORDS);
    assert_int_equal(values->length, 16);
    assert_string_equal(values->name, "file");
}

static void flags_have_many_spellings_and_the_last_one_wins(void **state) {
    assert_int_equal(accepted(*state, WORDS("--max-length=4"))->length, 4);
    assert_int_equal(accepted(*state, WORDS("--max_length", "-1"))->length, -1);
    assert_int_equal(accepted(*state, WORDS("-l", "5"))->length, 5);
    assert_int_equal(accepted(*state, WORDS("-l6", "--max-length", "010"))->length, 10);
    assert_string_equal(accepted(*state, WORDS("--name=--a=b"))->name, "--a=b");
    assert_string_equal(accepted(*state, WORDS("--name", "caf\xE9"))->name, "caf\xE9");
}

static void switches_turn_on_and_off(void **state) {
    assert_true(accepted(*state, NO_WORDS)->caching);
    assert_false(accepted(*state, WORDS("--no-use-caching"))->caching);
    assert_false(accepted(*state, WORDS("--use-caching=no"))->caching);
    setenv("SLUICE_USE_CACHING", "False", true);
    assert_false(accepted(*state, NO_WORDS)->caching);
    assert_true(accepted(*state, WORDS("--use-caching", "word"))->caching);
}

static void every_kind_is_read_from_a_file_saved_on_windows(void **state) {
    use_file(*state, "\xEF\xBB\xBF{\"use-caching\": false, \"max-length\": \"7\", \"share\": 0.1,\r\n"
                     "\"colour\": \"green\", \"stop\": [\"a,b\", \"c\"], \"extra\": {\"k\": [1]}}\r\n");
    const struct values *values = accepted(*state, NO_WORDS);
    assert_false(values->caching);
    assert_int_equal(values->length, 7);
    assert_true(values->share == 0.1);
    assert_int_equal(values->colour, 1);
    assert_list(values->stops, WORDS("a,b", "c"));
    assert_string_equal(values->extra, "{\"k\":[1]}");
}

static void a_list_is_replaced_whole(void **state) {
    setenv("SLUICE_STOP", "a,b", true);
    assert_list(accepted(*state, NO_WORDS)->stops, WORDS("a", "b"));
    setenv("SLUICE_STOP", "[\"a,b\"]", true);
    assert_list(accepted(*state, NO_WORDS)->stops, WORDS("a,b"));
    assert_list(accepted(*state, WORDS("--stop", "x,y", "--stop", "---"))->stops, WORDS("x,y", "---"));
}

static void pairs_are_merged_by_key(void **state) {
    use_file(*state, "{\"kafka\": {\"a\": true, \"b\": 2, \"c\": 0.1, \"d\": \"file\", \"e\": null}}");
    setenv("SLUICE_KAFKA", "{\"b\": \"variable\", \"d\": \"variable\"}", true);
    const struct values *values = accepted(*state, WORDS("-X", "d=x=y", "-Xf="));
    assert_list(values->kafka, WORDS("a=true", "b=variable", "c=0.1", "d=x=y", "f="));
}

static void arguments_may_look_like_flags(void **state) {
    struct fixture *fixture = *state;
    accepted(fixture, WORDS("-5 + 3", "--name", "n"));
    assert_list(fixture->options.arguments, WORDS("-5 + 3"));
    accepted(fixture, WORDS("--name is a flag"));
    assert_list(fixture->options.arguments, WORDS("--name is a flag"));
    accepted(fixture, WORDS("--", "--help"));
    assert_list(fixture->options.arguments, WORDS("--help"));
    assert_refused(fixture, WORDS("one", "-l1", "hunter2"), "word 3");
}

static void unknown_names_get_the_nearest(void **state) {
    assert_refused(*state, WORDS("--max-lenght=hunter2"), "--max-lenght; did you mean --max-length?");
    assert_refused(*state, WORDS("--caching"), "did you mean --use-caching?");
    assert_refused(*state, WORDS("-name", "x"), "-name; did you mean --name?");
    assert_refused(*state, WORDS("-phunter2"), "unknown option -p;");
    assert_refused(*state, WORDS("--no-name"), "unknown option --no-name");
    assert_refused(*state, WORDS("--threads", "2"), "unknown option --threads");
    use_file(*state, "{\"color\": \"hunter2\"}");
    assert_refused(*state, NO_WORDS, "did you mean \"colour\"?");
    use_file(*state, "{\"thread\": 2}");
    assert_refused(*state, NO_WORDS, "did you mean \"threads\"?");
}

static void bad_flags_name_the_option_and_its_limits(void **state) {
    static char *const cases[][3] = {
        {"--max-length", "101", "--max-length must be a whole number from -1 to 100"},
        {"--max-length", "4k", "whole number"},
        {"--max-length", "", "whole number"},
        {"--max-length", "18446744073709551617", "whole number"},
        {"--share", "nan", "--share must be a number from 0 to 1"},
        {"--share", "0,5", "must be a number"},
        {"--colour", "hunter2", "must be one of: red, green"},
        {"--name", "", "--name must not be empty"},
        {"--name", "--share", "--name needs a value"},
        {"--name", NULL, "--name needs a value"},
        {"--stop", "", "none of them empty"},
        {"--extra", "[\"hunter2\"]", "--extra must be a JSON object"},
        {"--extra", "{\"a\": \"hunter2\",}", "line 1, column 17: JSON allows no comma"},
        {"--use-caching=hunter2", NULL, "must be true or false"},
        {"-X", "hunter2", "-X must be followed by KEY=VALUE"},
        {"-X", "=hunter2", "KEY=VALUE"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(*state, WORDS(cases[i][0], cases[i][1]), cases[i][2]);
    }
}

static void bad_files_and_variables_are_named(void **state) {
    static const char *const cases[][2] = {
        {"{\"name\": 7}", "\"name\" in /tmp/sluice-test-"},
        {"{\"name\": \"a\\u0000b\"}", "must be a string"},
        {"{\"max-length\": 1.5}", "whole number"},
        {"{\"stop\": [1]}", "list of strings"},
        {"{\"key\": []}", "has no key"},
        {"{\"key\": \"[]\"}", "has no key"},
        {"{\"kafka\": {\"a\": [\"hunter2\"]}}", "for \"a\""},
        {"{\"kafka\": {\"a\": hunter2}}", "not valid JSON: line 1"},
        {"{\"kafka\": {\"a\" \"hunter2\"}}", "not valid JSON: line 1"},
        {"{\"max-length\": 1, \"max_length\": 2}", "twice"},
        {"{\"name\": \"a\",\n\"name\": \"hunter2\"}", "line 2, column 6: duplicate object key"},
        {"{\"once\": true}", "give the flag --once"},
        {"{\"config\": \"other.json\"}", "give the flag --config"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        use_file(*state, cases[i][0]);
        assert_refused(*state, NO_WORDS, cases[i][1]);
    }
    assert_refused(*state, WORDS("--config", "/missing.json"), "cannot read /missing.json");
    clearenv();
    setenv("SLUICE_KAFKA", "sasl.password=hunter2", true);
    assert_refused(*state, NO_WORDS, "SLUICE_KAFKA must be a JSON object");
}

static void another_programs_keys_and_variables_are_passed_over(void **state) {
    use_file(*state, "{\"model\": \"/models/m\", \"threads\": 2}");
    setenv("SLUICE_MODEL", "/models/m", true);
    assert_null(accepted(*state, NO_WORDS)->model);
    assert_string_equal(accepted(*state, WORDS("--model", "m"))->model, "m");
}

static void unknown_variables_warn_without_their_values(void **state) {
    struct fixture *fixture = *state;
    setenv("SLUICE_NAME", "hunter2", true);
    setenv("SLUICE_THREADS", "2", true);
    setenv("SLUICE_COLOR", "hunter2", true);
    setenv("SLUICE_already_READY", "hunter2", true);
    accepted(fixture, NO_WORDS);

    FILE *captured = fopen(fixture->path, "w+");
    int saved = dup(STDERR_FILENO);
    dup2(fileno(captured), STDERR_FILENO);
    options_warn_of_unknown_variables(&fixture->program);
    dup2(saved, STDERR_FILENO);
    close(saved);
    char log[1024] = "";
    rewind(captured);
    assert_true(fread(log, 1, sizeof log - 1, captured) > 0);
    fclose(captured);

    assert_non_null(strstr(log, "SLUICE_COLOR; did you mean SLUICE_COLOUR?"));
    assert_non_null(strstr(log, "SLUICE_al"));
    static const char *const unwanted[] = {"hunter2", "ready", "SLUICE_NAME", "SLUICE_THREADS"};
    for (size_t i = 0; i < COUNT_OF(unwanted); i++) {
        assert_null(strcasestr(log, unwanted[i]));
    }
}

static void keys_are_split_only_as_json(void **state) {
    struct fixture *fixture = *state;
    static const char *const cases[][2] = {{"a,b", "a,b"}, {"[a", "[a"}, {"[\"a\", \"b\"]", "b"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv("SLUICE_KEY", cases[i][0], true);
        struct option_list keys = accepted(fixture, NO_WORDS)->keys;
        assert_string_equal(keys.count > 0 ? keys.items[keys.count - 1] : "", cases[i][1]);
    }
}

static void a_dropped_value_is_noted(void **state) {
    struct fixture *fixture = *state;
    accepted(fixture, WORDS("--name=a", "--name=b", "--name=c", "-l1", "-l1", "--stop=a", "--stop=b", "-Xa=1",
                            "-Xb=2"));
    const struct option_list *names = &fixture->options.overridden;
    assert_string_equal(names->count == 1 ? names->items[0] : "", "name");
}

static void help_shows_each_usable_option_with_its_default(void **state) {
    const struct fixture *fixture = *state;
    struct buffer help = {0};
    options_describe(&help, &fixture->program);
    static const char *const wanted[] = {
        "Usage: tool [WORD]\n", "\nSecond:\n",         "--[no-]use-caching ", "-l, --max-length N ",
        " Limits (16)\n",       "--colour red|green ", "--config FILE",
    };
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        assert_non_null(strstr(help.data, wanted[i]));
    }
    assert_null(strstr(help.data, "threads"));
    buffer_free(&help);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_flag_beats_a_variable_beats_the_file_beats_the_default, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(an_empty_variable_and_a_null_are_absent, set_up, tear_down),
        cmocka_unit_test_setup_teardown(flags_have_many_spellings_and_the_last_one_wins, set_up, tear_down),
        cmocka_unit_test_setup_teardown(switches_turn_on_and_off, set_up, tear_down),
        cmocka_unit_test_setup_teardown(every_kind_is_read_from_a_file_saved_on_windows, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_list_is_replaced_whole, set_up, tear_down),
        cmocka_unit_test_setup_teardown(pairs_are_merged_by_key, set_up, tear_down),
        cmocka_unit_test_setup_teardown(arguments_may_look_like_flags, set_up, tear_down),
        cmocka_unit_test_setup_teardown(unknown_names_get_the_nearest, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bad_flags_name_the_option_and_its_limits, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bad_files_and_variables_are_named, set_up, tear_down),
        cmocka_unit_test_setup_teardown(another_programs_keys_and_variables_are_passed_over, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(unknown_variables_warn_without_their_values, set_up, tear_down),
        cmocka_unit_test_setup_teardown(keys_are_split_only_as_json, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_dropped_value_is_noted, set_up, tear_down),
        cmocka_unit_test_setup_teardown(help_shows_each_usable_option_with_its_default, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
