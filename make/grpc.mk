# The C for the gRPC messages is generated.

MESSAGES = $(GENERATED)/schemas/backend.pb-c
GRPC_SOURCES = $(wildcard worker/transport/grpc/*.c) tests/unit/transport/test_grpc.c

$(GENERATED)/%.pb-c.c $(GENERATED)/%.pb-c.h: %.proto
	@mkdir -p $(GENERATED)
	@protoc-c --c_out=$(GENERATED) $<

$(MESSAGES).o: $(MESSAGES).c $$(call if_changed,COMPILE)
	$(call compile,COMPILE)

$(GRPC_SOURCES:%.c=$(BUILD)/objects/%.o) $(GRPC_SOURCES:%=tidy/%): $(MESSAGES).h
$(WORKER_LIBRARY): $(MESSAGES).o
