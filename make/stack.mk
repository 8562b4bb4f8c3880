# A private Kafka, Redis and workers on this machine.

STACK ?= $(CACHE)/stack
WORKERS ?= 1

.PHONY: stack-programs demo up down
stack-programs:
	@$(SETUP) build kafka redis model
	@$(PARALLEL_MAKE) all

demo: stack-programs ## Install what is missing, stream some answers, and kill a worker in mid-sentence
	@BUILD=$(BUILD) scripts/demo.sh

up: stack-programs ## Start Kafka, Redis and WORKERS=1 workers of MODEL, and leave them running
	@BUILD=$(BUILD) KAFKA_PORT=9092 REDIS_PORT=6379 scripts/stack.sh up $(STACK) $(WORKERS)

down: ## Stop what `make up` started, and delete its data
	@scripts/stack.sh down $(STACK)
