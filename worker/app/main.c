#include <openssl/crypto.h>
#include <signal.h>
#include <stdlib.h>

#include "app/modes.h"
#include "base/log.h"
#include "base/version.h"

void main_fail(void *context, const struct error *error) {
    (void)context;
    log_error("%s", error->message);
    _Exit(EXIT_FAILURE);
}

void main_quit(void) {
    _Exit(EXIT_SUCCESS);
}

static bool run(const struct settings *settings, struct error *error) {
    if (settings->trust_remote_code) {
        log_info("--trust-remote-code changes nothing: no model's code is ever run");
    }
    signal(SIGPIPE, SIG_IGN);
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    bool succeeded = (settings->prompt ? mode_answer_prompt : mode_serve)(loop, settings, error);
    event_base_free(loop);
    return succeeded;
}

int main(int argc, char **argv) {
    (void)argc;
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL); /* see kafka_client_free */
    struct settings settings;
    struct error error;
    enum options_result result = settings_read(&settings, argv + 1, &error);
    if (result == OPTIONS_VERSION_ASKED) {
        version_print_worker();
    }
    bool succeeded = result == OPTIONS_RUN ? run(&settings, &error) : result != OPTIONS_FAILED;
    if (!succeeded) {
        log_error("%s", error.message);
    }
    settings_free(&settings);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
