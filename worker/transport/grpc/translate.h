/* LocalAI's requests, in Sluice's own terms. Values are checked by whoever takes the result. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

#include "base/error.h"

/* PredictOptions as a job. */
json_t *translate_prediction(const ProtobufCMessage *options, struct error *error);

/* ModelOptions as an object of the worker's options, like a --config file. It always has "model". */
json_t *translate_load(const ProtobufCMessage *options, struct error *error);

/* The name under which LoadModel's adapter is loaded. Predictions cannot name one, so all use it. */
extern const char TRANSLATE_ADAPTER_NAME[];
