"""A client of LocalAI's back-end protocol. Its messages are declared here as LocalAI has them, and not
taken from schemas/backend.proto, so that a wrong number there shows."""

import grpc
from google.protobuf import descriptor_pb2, message_factory

from support.waiting import PATIENCE_S

MESSAGES = {
    "HealthMessage": "",
    "Reply": "bytes message 1, int32 tokens 2, int32 prompt_tokens 3, ChatDelta[] chat_deltas 8",
    "ChatDelta": "string content 1, string reasoning_content 2, ToolCallDelta[] tool_calls 3",
    "ToolCallDelta": "int32 index 1, string id 2, string name 3, string arguments 4",
    "Result": "string message 1, bool success 2",
    "Message": """string role 1, string content 2, string name 3, string tool_call_id 4,
        string reasoning_content 5, string tool_calls 6""",
    "MetadataEntry": "string key 1, string value 2",
    "PredictOptions": """string Prompt 1, int32 Seed 2, int32 Threads 3, int32 Tokens 4, int32 TopK 5,
        float Temperature 9, float Penalty 10, string[] StopPrompts 13, bool IgnoreEOS 14, float TypicalP 16,
        float FrequencyPenalty 17, float PresencePenalty 18, string LogitBias 23, string Grammar 29,
        float TopP 32, string[] Images 42, bool UseTokenizerTemplate 43, Message[] Messages 44,
        string Tools 48, string ToolChoice 49, MetadataEntry[] Metadata 52, float MinP 53""",
    "ModelOptions": """string Model 1, int32 ContextSize 2, string ModelFile 21, string LoraAdapter 36,
        string Quantization 40, float GPUMemoryUtilization 50, bool TrustRemoteCode 51, bool EnforceEager 52,
        int32 SwapSpace 53, int32 MaxModelLen 54, int32 TensorParallelSize 55, string DType 67,
        float LoraScale 42""",
}


def _message_classes():
    file = descriptor_pb2.FileDescriptorProto(name="local_ai.proto", package="backend", syntax="proto3")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for kind, name, number in map(str.split, filter(None, fields.split(","))):
            label = "LABEL_REPEATED" if kind.endswith("[]") else "LABEL_OPTIONAL"
            kind = kind.removesuffix("[]")
            type_name = f".backend.{kind}" if kind in MESSAGES else None
            type_label = "TYPE_MESSAGE" if type_name else f"TYPE_{kind.upper()}"
            message.field.add(
                name=name, number=int(number), label=label, type=type_label, type_name=type_name
            )
    return {name.removeprefix("backend."): cls for name, cls in message_factory.GetMessages([file]).items()}


TYPES = _message_classes()


def encode(type_name, **fields):
    return TYPES[type_name](**fields).SerializeToString()


class Backend:
    """Keyword arguments are the request's fields."""

    def __init__(self, address, metadata=()):
        self.address = address
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.metadata = metadata

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def call(self, method, request, reply="Reply", streamed=False, timeout=PATIENCE_S, **options):
        """`request` is bytes."""
        bind = self.channel.unary_stream if streamed else self.channel.unary_unary
        call = bind(f"/backend.Backend/{method}", response_deserializer=TYPES[reply].FromString)
        return call(request, timeout=timeout, metadata=self.metadata, **options)

    def health(self):
        return self.call("Health", b"")

    def load(self, **fields):
        return self.call("LoadModel", encode("ModelOptions", **fields), "Result")

    def predict(self, **fields):
        return self.call("Predict", encode("PredictOptions", **fields))

    def stream(self, timeout=PATIENCE_S, **fields):
        return self.call("PredictStream", encode("PredictOptions", **fields), streamed=True, timeout=timeout)


def backend_of(worker, metadata=()):
    """For a worker that was started with --grpc."""
    return Backend(worker.wait_for_log(r"grpc://(\S+)")[1], metadata)
