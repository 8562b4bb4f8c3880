/* One call of Predict or PredictStream, run as a job. */
#pragma once

#include "service/service.h"
#include "transport/grpc/grpc_server.h"

/* Sees the call through to its end. The service outlives the call. */
void prediction_start(struct service *service, struct grpc_call *call, const ProtobufCMessage *options,
                      bool streamed);
