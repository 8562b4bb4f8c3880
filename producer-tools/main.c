#include <openssl/crypto.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/version.h"
#include "producer-tools/command.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/job_flags.h"

enum {
    EXIT_USAGE = 2,
    EXIT_PARTIAL = 2
};

static const struct command *const COMMANDS[] = {&COMMAND_SEND,    &COMMAND_TAIL, &COMMAND_BATCH,
                                                 &COMMAND_CANCEL,  &COMMAND_TOP,  &COMMAND_MODELS,
                                                 &COMMAND_GATEWAY, &COMMAND_BENCH};

static void print_overview(FILE *out) {
    fputs("Usage: sluice COMMAND [options]\n\nCommands:\n", out);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        fprintf(out, "  %-8s%s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    }
    fputs("\nsluice COMMAND --help lists a command's options. For example: sluice send \"Name a river.\"\n",
          out);
}

static const struct command *nearest_command(const char *name) {
    const struct command *nearest = COMMANDS[0];
    for (size_t i = 1; i < COUNT_OF(COMMANDS); i++) {
        if (text_edit_distance(name, COMMANDS[i]->name) < text_edit_distance(name, nearest->name)) {
            nearest = COMMANDS[i];
        }
    }
    return nearest;
}

static int read_options_and_run(const struct command *command, const struct program *program,
                                struct invocation *invocation, char *const *words, struct error *error) {
    enum options_result result = options_read(&invocation->options, program, words, error);
    if (result == OPTIONS_VERSION_ASKED) {
        version_print("sluice");
    }
    if (result == OPTIONS_ANSWERED || result == OPTIONS_VERSION_ASKED) {
        return EXIT_SUCCESS;
    }
    if (result == OPTIONS_FAILED || !common_settings_apply(&invocation->common, program, error)) {
        return command->partial_failure ? EXIT_FAILURE : EXIT_USAGE;
    }
    options_warn_of_repeats(&invocation->options);
    if (command->run(invocation, error)) {
        return EXIT_SUCCESS;
    }
    return command->partial_failure && error->code == command->partial_failure ? EXIT_PARTIAL : EXIT_FAILURE;
}

static int run_command(const struct command *command, char *const *words) {
    struct invocation invocation = {.common.kafka.brokers = "localhost:9092"};
    struct job_flags job_flags;
    struct option_table tables[3] = {command->table};
    size_t table_count = 1;
    if (command->takes_job_fields) {
        tables[table_count++] = job_flags_table(&job_flags);
    }
    tables[table_count++] = common_settings_table(&invocation.common);

    char *name = memory_format("sluice %s", command->name);
    struct program program = {
        .name = name,
        .usage = command->usage,
        .summary = command->summary,
        .tables = tables,
        .table_count = table_count,
        .other_names = WORKER_OPTION_NAMES,
        .max_arguments = command->max_arguments,
    };
    struct error error = {0};
    int status = read_options_and_run(command, &program, &invocation, words, &error);
    if (status != EXIT_SUCCESS && error.code != ERROR_NONE) {
        console_note("error: %s", error.message);
    }
    common_settings_free(&invocation.common);
    options_free(&invocation.options);
    free(name);
    return status;
}

/* `words` follow OPTIONS_COMPLETE_FLAG, and there is at least one. */
static int complete(char **words) {
    if (words[1]) {
        const struct command *command = nearest_command(words[0]);
        if (strcmp(words[0], command->name) != 0) {
            return EXIT_USAGE;
        }
        words[0] = OPTIONS_COMPLETE_FLAG;
        return run_command(command, words);
    }
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        options_offer(words[0], "", COMMANDS[i]->name, COMMANDS[i]->summary);
    }
    if (words[0][0] == '-') {
        options_offer(words[0], "--", "help", "");
        options_offer(words[0], "--", "version", "");
    }
    return EXIT_SUCCESS;
}

int main(int count, char **words) {
    signal(SIGPIPE, SIG_IGN);
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL); /* see kafka_client_free */
    if (count < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    const char *name = words[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--version") == 0) {
        version_print("sluice");
        return EXIT_SUCCESS;
    }
    if (strcmp(name, OPTIONS_COMPLETE_FLAG) == 0 && count > 2) {
        return complete(words + 2);
    }
    if (name[0] == '-') {
        console_note("error: the command comes before its options, as in: sluice send --brokers HOST:PORT");
        return EXIT_USAGE;
    }
    const struct command *command = nearest_command(name);
    if (strcmp(name, command->name) != 0) {
        console_note("error: this version has no command \"%s\"; did you mean %s? (sluice --help lists them)",
                     name, command->name);
        return EXIT_USAGE;
    }
    return run_command(command, words + 2);
}
