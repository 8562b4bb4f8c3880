"""One job's records, as an exact reader sees them."""


class Stream:
    def __init__(self):
        self.records = []  # those that count, the `resumed` ones too
        self.messages = []  # the Kafka message of each
        self.stale = []  # those that the reader's rule dropped
        self.next_seq = 0

    def add(self, record, message):
        """Applies the exact reader's rule, and fails on a gap or a repeat in what is left."""
        if self.done or (self.records and record["attempt"] < self.last["attempt"]):
            self.stale.append(record)
            return
        if not record.get("resumed"):
            self.check_seq(record)
        if self.records:
            assert record["id"] == self.last["id"], f"the id changed: {record}"
            assert message.partition() == self.messages[0].partition(), f"the partition changed: {record}"
        self.records.append(record)
        self.messages.append(message)

    def check_seq(self, record):
        assert record["seq"] == self.next_seq, f"expected seq {self.next_seq}: {record}"
        self.next_seq += 1

    @property
    def resumed(self):
        return any(record.get("resumed") for record in self.records)

    @property
    def last(self):
        return self.records[-1]

    @property
    def done(self):
        return bool(self.records) and self.last.get("done", False)

    @property
    def text(self):
        return "".join(record["text"] for record in self.records)

    @property
    def reasoning(self):
        return "".join(record.get("reasoning_content", "") for record in self.records)

    @property
    def tool_calls(self):
        calls = []
        for piece in (piece for record in self.records for piece in record.get("tool_calls", [])):
            if "id" in piece:
                calls.append({"id": piece["id"], "type": piece["type"], "function": dict(piece["function"])})
            else:
                calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
            assert piece["index"] == len(calls) - 1
        return calls

    @property
    def token_ids(self):
        return [token for record in self.records for token in record["token_ids"]]

    @property
    def logprobs(self):
        return [
            entry for record in self.records for entry in record.get("logprobs", {"content": []})["content"]
        ]

    def joined(self, name):
        """A list that comes in pieces, such as prompt_logprobs."""
        return [entry for record in self.records for entry in record.get(name, [])]

    @property
    def prompt_text(self):
        return "".join(record.get("prompt_text", "") for record in self.records)

    @property
    def finish_reason(self):
        return self.last["finish_reason"]

    @property
    def error(self):
        return self.last.get("error")

    @property
    def usage(self):
        return self.last["usage"]

    def choice(self, index):
        """The same view of one choice."""
        part = Stream()
        part.records = [record for record in self.records if record.get("index") == index]
        return part
