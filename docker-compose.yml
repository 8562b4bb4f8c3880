# Apache Kafka, Redis and a CPU worker, for one machine:
#
#     docker compose up --build --wait
#     docker compose exec worker sluice send "Why is the sky blue?"
#
# Programs on the host reach Kafka on localhost:9092 and Redis on localhost:6379; KAFKA_PORT and REDIS_PORT
# choose others. Neither asks for a password, so neither is published beyond loopback.
name: sluice

x-unprivileged: &unprivileged
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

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

  worker:
    <<: *unprivileged
    build: .
    command: [--config, /etc/sluice/worker.json]
    read_only: true
    environment:
      SLUICE_BROKERS: kafka:9092
      SLUICE_REDIS: redis://redis:6379
      HF_TOKEN:
    volumes:
      - ./config/worker.json:/etc/sluice/worker.json:ro
      - models:/models
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      # This container's newest heartbeat says that it takes jobs. The first start downloads the model.
      test: >-
        id=$$(redis-cli -u $$SLUICE_REDIS zrange llm:workers 0 -1 | grep "^$$(hostname)-" | tail -n 1) &&
        redis-cli -u $$SLUICE_REDIS hget llm:worker:$$id state | grep -qx ready
      start_period: 30m
      interval: 5s
    stop_grace_period: 30s

volumes:
  kafka:
  models:
