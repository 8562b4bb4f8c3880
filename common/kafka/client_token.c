#include "kafka/client_token.h"

#include <jansson.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/shell.h"
#include "kafka/client_state.h"

enum {
    COMMAND_TIMEOUT_MS = 30000,
    MAX_TOKEN_BYTES = 64 << 10,
    MAX_EXTENSIONS = 8,
    /* Between two readings: */
    SHORTEST_MS = 1000,
    AFTER_FAILURE_MS = 2000,
    FOR_A_FILE_MS = 5000,
    WITHOUT_EXPIRY_MS = 60000,
    LONGEST_MS = 600000
};

static const char BLANKS[] = " \t\r\n";

struct kafka_token {
    const char *command;
    const char *file;
    atomic_bool has_text; /* spares the loop a wait for the lock */
    pthread_mutex_t lock; /* of the rest; held while reading, so that one reading serves every client */
    char *text;           /* NULL before the first */
    int64_t due_ms;
    bool is_failing;
};

struct kafka_token *kafka_token_new(const char *command, const char *file) {
    struct kafka_token *token = memory_new(1, sizeof *token);
    *token = (struct kafka_token){command, file, .lock = PTHREAD_MUTEX_INITIALIZER};
    return token;
}

void kafka_token_free(struct kafka_token *token) {
    if (token) {
        free(token->text);
        free(token);
    }
}

/* The `exp` of a JSON Web Token, in Unix seconds; 0 for any other token. */
static double expiry_s(const char *text) {
    const char *dot = strchr(text, '.');
    if (!dot) {
        return 0;
    }
    struct buffer encoded = {0};
    for (const char *at = dot + 1; *at && *at != '.'; at++) {
        buffer_append(&encoded, *at == '-' ? "+" : *at == '_' ? "/" : at, 1);
    }
    buffer_append(&encoded, "===", (4 - encoded.length % 4) % 4);
    char *decoded = memory_new(encoded.length + 1, 1);
    EVP_DecodeBlock((unsigned char *)decoded, (const unsigned char *)buffer_text(&encoded),
                    (int)encoded.length);
    json_t *claims = json_loads(decoded, 0, NULL);
    double expiry = json_number_value(json_object_get(claims, "exp"));
    json_decref(claims);
    free(decoded);
    buffer_free(&encoded);
    return expiry;
}

static int64_t next_reading_in_ms(const struct kafka_token *token) {
    double expiry = expiry_s(token->text);
    double wait_ms = expiry > 0 ? (1000 * expiry - (double)clock_unix_ms()) / 2 : WITHOUT_EXPIRY_MS;
    return (int64_t)MAX(MIN(wait_ms, token->file ? FOR_A_FILE_MS : LONGEST_MS), SHORTEST_MS);
}

/* No error quotes the command or its output, either of which may hold a secret. */
static char *read_token(const struct kafka_token *token, struct error *error) {
    struct buffer output = {0};
    bool read = token->file
                    ? file_read_text(&output, token->file, error)
                    : shell_read_output(&output, token->command, MAX_TOKEN_BYTES, COMMAND_TIMEOUT_MS, error);
    const char *start = buffer_text(&output) + strspn(buffer_text(&output), BLANKS);
    size_t length = strcspn(start, BLANKS);
    const char *rest = start + length + strspn(start + length, BLANKS);
    if (read && (length == 0 || length > MAX_TOKEN_BYTES || *rest)) {
        read = error_set(error, ERROR_SETUP, "it must give one token and nothing else");
    }
    for (size_t i = 0; read && i < length; i++) {
        if (start[i] < '!' || start[i] > '~') { /* librdkafka's refusal would quote the token */
            read = error_set(error, ERROR_SETUP, "its token has a character that is not visible ASCII");
        }
    }
    char *text = read ? memory_copy(start, length) : NULL;
    buffer_free(&output);
    if (!text) {
        error_prefix(error, "%s", token->file ? "--kafka-token-file" : "--kafka-token-command");
    }
    return text;
}

static bool renew(struct kafka_token *token, struct error *error) {
    char *text = read_token(token, error);
    if (text) {
        free(token->text);
        token->text = text;
    }
    token->due_ms = clock_monotonic_ms() + (text ? next_reading_in_ms(token) : AFTER_FAILURE_MS);
    return text;
}

/* Cuts "KEY=VALUE,KEY=VALUE" into its words, and returns their number. */
static size_t split_extensions(const char *words[2 * MAX_EXTENSIONS], char *text) {
    size_t count = 0;
    char *pair;
    while (count < 2 * (size_t)MAX_EXTENSIONS && (pair = strsep(&text, ", "))) {
        char *equals = strchr(pair, '=');
        if (equals) {
            *equals = '\0';
            words[count++] = pair;
            words[count++] = equals + 1;
        }
    }
    return count;
}

static void hand_over(const struct kafka_token *token, rd_kafka_t *client, const char *config) {
    /* librdkafka uses the lifetime only to ask again, when four fifths of it have passed. */
    int64_t lifetime_ms = MAX(token->due_ms - clock_monotonic_ms(), SHORTEST_MS) * 5 / 4;
    char *pairs = memory_copy_text(config);
    const char *extensions[2 * MAX_EXTENSIONS];
    size_t count = split_extensions(extensions, pairs);
    char problem[256];
    if (rd_kafka_oauthbearer_set_token(client, token->text, clock_unix_ms() + lifetime_ms, "sluice",
                                       extensions, count, problem, sizeof problem)) {
        rd_kafka_oauthbearer_set_token_failure(client, problem);
    }
    free(pairs);
}

static void refresh(struct kafka_token *token, rd_kafka_t *client, const char *config) {
    pthread_mutex_lock(&token->lock);
    if (clock_monotonic_ms() >= token->due_ms) {
        struct error error;
        bool renewed = renew(token, &error);
        if (!renewed && !token->is_failing) {
            log_warning("%s; the last token is used meanwhile", error.message);
        }
        token->is_failing = !renewed;
    }
    hand_over(token, client, config);
    pthread_mutex_unlock(&token->lock);
}

static void on_refresh(rd_kafka_t *client, const char *config, void *context) {
    struct kafka_client_state *state = context;
    pthread_mutex_lock(&state->token_lock);
    if (state->token) {
        refresh(state->token, client, config);
    }
    pthread_mutex_unlock(&state->token_lock);
}

bool kafka_token_configure(struct kafka_token *token, rd_kafka_conf_t *conf, struct error *error) {
    rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf, on_refresh);
    rd_kafka_conf_enable_sasl_queue(conf, true);
    if (token->has_text) {
        return true;
    }
    pthread_mutex_lock(&token->lock);
    token->has_text = token->text || renew(token, error);
    pthread_mutex_unlock(&token->lock);
    return token->has_text;
}

bool kafka_token_attach(rd_kafka_t *client, struct error *error) {
    rd_kafka_error_t *problem = rd_kafka_sasl_background_callbacks_enable(client);
    if (!problem) {
        return true;
    }
    error_set(
        error, ERROR_SETUP,
        "a token needs security.protocol SASL_SSL or SASL_PLAINTEXT, and sasl.mechanisms OAUTHBEARER (%s)",
        rd_kafka_error_string(problem));
    rd_kafka_error_destroy(problem);
    return false;
}

void kafka_token_detach(rd_kafka_t *client) {
    struct kafka_client_state *state = rd_kafka_opaque(client);
    pthread_mutex_lock(&state->token_lock);
    state->token = NULL;
    pthread_mutex_unlock(&state->token_lock);
}
