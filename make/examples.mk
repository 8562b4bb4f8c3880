# Of docs/examples, `make test` runs those in Python and Java. Go's client takes too long to compile.

.PHONY: test-go-example
test-go-example: ## Build the Go example, and run it against a real broker; needs Go
	@$(SETUP) build python kafka redis model
	@$(PARALLEL_MAKE) all
	@go build -C docs/examples/go -o $(abspath $(BUILD))/go-example
	@BUILD=$(BUILD) EXAMPLES=go $(PYTHON) -m pytest tests/integration/test_examples.py
