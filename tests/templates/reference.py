"""What a model would write under a template, and what that means, by Jinja2 alone."""

import json
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

QUESTION = {"role": "user", "content": "QUESTION"}
END = "<|im_end|>"
# The tokens at which these models stop.
TURN_ENDS = re.compile(
    r"<\|(im_end|END_OF_TURN_TOKEN|message_sep|end_of_msg|end_of_text|role_end|eom_id|eot_id|eot|call|return"
    r"|calls|observation|user|content_model_end_sampling|endoftext|eos|EOT|assistant_end)\|>"
    r"|<(seed:eos|end_of_sentence|SPECIAL_12|sep|turn\||\|tool_response|/assistant|end_of_turn)>"
    r"|<｜(end▁of▁sentence|hy_eos:opensource)｜>|\[e~\[|<\|end\|>(?!<\|(start|begin)\|>)"
)
# What looks like a special token.
TOKEN = re.compile(r"<\|[^<>\s]+>|<[a-z_]+\|>|｜DSML｜|<｜(?!DSML)[^<>]+｜>|\[/?[A-Z_]{4,}]|</?[\w:]*think>")
SWITCHES = [
    {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    {"enable_thinking": True, "thinking": True},
    {"enable_thinking": False, "thinking": False},
    {},
]


def refuse(message):
    raise jinja2.TemplateError(message)


def to_json(value, ensure_ascii=False, **options):
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
JINJA.filters["tojson"] = to_json
JINJA.globals.update(raise_exception=refuse, strftime_now=datetime(1970, 1, 1, tzinfo=UTC).strftime)


@dataclass
class Turn:
    """An assistant's, with calls as pairs of name and arguments."""

    reasoning: str = ""
    text: str = ""
    calls: tuple = ()

    def message(self, encode=json.dumps):
        calls = [
            {
                "id": f"call0000{i}",
                "type": "function",
                "function": {"name": name, "arguments": encode(values)},
            }
            for i, (name, values) in enumerate(self.calls)
        ]
        more = {"tool_calls": calls, "reasoning_content": self.reasoning}
        return {"role": "assistant", "content": self.text} | {key: each for key, each in more.items() if each}

    def spellings(self):
        """As each kind of template wants it."""
        for encode in (dict, json.dumps):
            message = self.message(encode)
            if self.reasoning:
                thought = {"type": "thinking", "thinking": self.reasoning}
                yield message | dict.fromkeys(["thinking", "reasoning", "tool_plan"], self.reasoning)
                yield self.message(encode) | {"content": [thought, {"type": "text", "text": self.text}]}
            else:
                yield message
            if not self.text:
                yield message | {"content": None}


class Template:
    def __init__(self, source):
        self.source = source
        self.failure = ""  # the latest
        plain = re.sub(r"({%-?\s*)endgeneration", r"\1endif", source)
        self.jinja = JINJA.from_string(re.sub(r"({%-?\s*)generation", r"\1if true", plain))

    def render(self, messages, opens_turn, tools, switch, question=QUESTION):
        """What follows the question; "" if the template refuses."""
        try:
            text = self.jinja.render(
                messages=[question, *messages],
                add_generation_prompt=opens_turn,
                tools=tools,
                bos_token="",
                eos_token=END,
                **switch,
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            self.failure = str(error)
            return ""
        return text.partition(QUESTION["content"])[2]

    def spell(self, turn, tools, switch, following=()):
        """The renderings that show the most of the turn."""
        wanted = [turn.reasoning, turn.text, *(name for name, _ in turn.calls)]
        texts = [self.render([each, *following], bool(following), tools, switch) for each in turn.spellings()]
        scores = [("'type':" not in text) * sum(each in text for each in wanted if each) for text in texts]
        return [text for text, score in zip(texts, scores, strict=True) if score == max(scores)]

    def answer(self, turn, tools, switch):
        """What a model writes after the generation prompt, and whether the turn begins with that prompt."""
        prompt = self.render([], True, tools, switch)
        whole = self.spell(turn, tools, switch)[0]
        if not prompt or not whole:
            return "", False
        words = re.findall(rf"{TOKEN.pattern}|</?[\w:]+>|\w+|\S", prompt)
        at = 0
        while words and whole[at:].lstrip().startswith(words[0]):
            at = whole.index(words[0], at) + len(words.pop(0))
        # The prompt has its own white space.
        at += len(os.path.commonprefix([whole[at:], prompt[len(prompt.rstrip()) :]]))
        written = TURN_ENDS.split(whole[at:])[0]
        if words and words[-1] == "<think>":
            written = "</think>" + written.removeprefix("</think>")
        return written, not words
