#include "settings/common_settings.h"

#include "base/log.h"
#include "base/memory.h"
#include "kafka/topics.h"

#define COMMON(member) offsetof(struct common_settings, member)

static const char *const LOG_LEVELS[] = {"debug", "info", "warning", "error", NULL};
static const char *const LOG_FORMATS[] = {"text", "json", NULL};

static const struct option_spec COMMON_SPECS[] = {
    {"brokers", OPTION_TEXT, COMMON(kafka.brokers), "HOST:PORT,...",
     "Kafka's bootstrap servers (for sluice, localhost:9092)", .short_name = 'b'},
    {"kafka", OPTION_PAIRS, COMMON(kafka_properties), "KEY=VALUE",
     "Any librdkafka property, as in kcat; repeatable. In the variable and the file, a JSON object",
     .short_name = 'X'},
    {"kafka-token-command", OPTION_TEXT, COMMON(token_command), "COMMAND",
     "Log in to Kafka with the OAUTHBEARER token that this prints; run again before the token expires"},
    {"kafka-token-file", OPTION_TEXT, COMMON(token_file), "FILE",
     "The same, with a token that another program keeps fresh in this file"},
    {"redis", OPTION_TEXT, COMMON(redis), "URL",
     "Where workers show their state: redis://[USER:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS"},
    {"namespace", OPTION_TEXT, COMMON(kafka.namespace), "NS",
     "Prefix of every topic, consumer group and Redis key", "llm"},
    {"log-level", OPTION_CHOICE, COMMON(log_level), NULL, "The least that is logged", "info",
     .choices = LOG_LEVELS},
    {"log-format", OPTION_CHOICE, COMMON(log_format), NULL, "With json, each line of the log is an object",
     "text", .choices = LOG_FORMATS},
};

/* clang-format off */
const char *const WORKER_OPTION_NAMES[] = {
    "model", "revision", "download-dir", "offline", "served-model-name", "chat-template",
    "override-generation-config", "trust-remote-code", "force-think", "tool-call-parser", "reasoning-parser",
    "task", "quantization", "lora-modules",
    "adapters-dir", "combination-type", "prompt", "name", "partitions", "router", "routing-deadline-ms",
    "role", "kv-listen", "max-local-prefill-length", "max-prefill-queue-size", "remote-prefill-timeout-ms",
    "stream-interval-ms", "kv-events-token-ids", "allow-reply-topic", "grpc", "kv-events-zmq",
    "kv-events-replay", "kv-events-topic", "log-interval-s", "http", "api-key", "http-max-jobs",
    "http-max-connections", "http-timeout-s", "shutdown-timeout-s", "device", "threads", "cpu-path", "dtype",
    "kv-cache-dtype", "kv-cache-mib", "gpu-memory-utilization", "max-model-len", "max-num-seqs",
    "max-num-batched-tokens", "block-size", "enable-prefix-caching", "speculative-tokens", "enforce-eager",
    "dependent-launch", "wgmma", "experts-on-cpu", "watchdog-s", "swap-space", "tensor-parallel-size", NULL,
};
/* clang-format on */

struct option_table common_settings_table(struct common_settings *common) {
    return (struct option_table){"Kafka, Redis and the log", COMMON_SPECS, COUNT_OF(COMMON_SPECS), common};
}

bool common_settings_apply(struct common_settings *common, const struct program *program,
                           struct error *error) {
    common->kafka.properties = common->kafka_properties.items;
    common->kafka.property_count = common->kafka_properties.count;
    log_set_level(common->log_level);
    log_set_format(common->log_format);
    options_warn_of_unknown_variables(program);
    if (common->token_command && common->token_file) {
        return error_set(error, ERROR_SETUP, "give --kafka-token-command or --kafka-token-file, not both");
    }
    if (common->token_command || common->token_file) {
        common->kafka.token = kafka_token_new(common->token_command, common->token_file);
    }
    return topics_check_namespace(common->kafka.namespace, error);
}

void common_settings_free(struct common_settings *common) {
    kafka_token_free(common->kafka.token);
}
