# Apache Kafka, Redis, workers and the gateway, for one machine. See docs/install.md.
#
#     docker compose up --build --wait
#     docker compose exec gateway sluice send "Why is the sky blue?"
#
# Programs on the host reach Kafka on localhost:9092, Redis on localhost:6379 and the OpenAI API on
# localhost:8000; KAFKA_PORT, REDIS_PORT and GATEWAY_PORT choose others. Kafka and Redis ask for no password,
# so nothing is published beyond loopback.
name: sluice

x-unprivileged: &unprivileged
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-environment: &environment
  SLUICE_BROKERS: kafka:9092
  SLUICE_REDIS: redis://redis:6379
  SLUICE_API_KEY:

x-sluice: &sluice
  <<: *unprivileged
  build:
    context: .
    target: cpu
    args: [COMMIT]
  user: "10001"
  read_only: true
  # As process 1, a program would ignore SIGTERM until it has set up its handler.
  init: true
  # Above --shutdown-timeout-s.
  stop_grace_period: 45s
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8000/ready"]
    # The first start downloads the model.
    start_period: 30m
    interval: 5s
    timeout: 5s

x-worker: &worker
  <<: *sluice
  command: [--config, /etc/sluice/worker.json, --http, "8000"]
  environment:
    <<: *environment
    SLUICE_MODEL:
    SLUICE_SERVED_MODEL_NAME:
    SLUICE_THREADS:
    HF_TOKEN:
  volumes: ["models:/models"]

services:
  kafka:
    <<: *unprivileged
    image: apache/kafka:4.1.1
    user: appuser
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:29092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:9092,HOST://:29092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:9092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_COORDINATOR_APPEND_LINGER_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      # Each check starts a JVM, so they are rare once the broker is up.
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      start_period: 2m
      interval: 1m
      timeout: 20s

  redis:
    <<: *unprivileged
    image: redis:7.2-alpine
    user: redis
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      target: gpu
      args: [COMMIT]
    command: [--config, /etc/sluice/worker.json, --http, "8000", --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu]}

  gateway:
    <<: *sluice
    entrypoint: [sluice]
    command: [gateway, --http, "0.0.0.0:8000"]
    environment: *environment
    ports: ["127.0.0.1:${GATEWAY_PORT:-8000}:8000"]

volumes:
  kafka:
  models:
