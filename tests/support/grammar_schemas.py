"""Varied schemas, as pydantic and zod write them, each with valid documents; and a strict way to validate."""

import datetime
import decimal
import enum
import ipaddress
import json
import math
import re
import uuid
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import jsonschema
from pydantic import AnyUrl, BaseModel, ConfigDict, Field, TypeAdapter

PROSE = (
    'The "old" lock — built in 1887 — lifts boats 3.5 m.\nÇa coûte 12 €; 水闸 opens at dawn 🚤 (C:\\locks).'
)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=130)
    nickname: str | None = None


class Mood(enum.Enum):
    GOOD = "positive"
    BAD = "negative"
    MIXED = "très mitigé"


class Review(Strict):
    mood: Mood = Field(description="How the writer feels")
    confidence: float = Field(ge=0, le=1)
    reason: str = Field(max_length=120)


class Event(Strict):
    day: datetime.date
    starts: datetime.datetime
    lasts: datetime.timedelta


class Host(Strict):
    id: uuid.UUID
    v4: ipaddress.IPv4Address
    v6: ipaddress.IPv6Address
    home: AnyUrl


class Line(Strict):
    sku: str = Field(pattern=r"^[A-Z]{3}-\d{4}$")
    quantity: int = Field(gt=0, lt=1000)
    price: float = Field(gt=0)


class Invoice(Strict):
    customer: Person
    lines: list[Line] = Field(min_length=1, max_length=3)
    paid: bool = False


class Tree(Strict):
    value: int
    children: list["Tree"] = Field(default=[], max_length=2)


class Cat(Strict):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(Strict):
    kind: Literal["dog"] = "dog"
    tricks: list[str] = Field(max_length=2)


class Owner(Strict):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


class Step(Strict):
    explanation: str
    output: str


class Solution(Strict):
    steps: list[Step]
    answer: str


class Settings(Strict):
    level: Literal[1, 2, 3] = 1
    ratio: float = Field(default=0.5, multiple_of=0.25, ge=-2, le=2)
    port: int = Field(default=8000, multiple_of=5, ge=1024, le=65535)
    note: Any = None


def written_by_pydantic(kind, *documents):
    return TypeAdapter(kind).json_schema(), documents


def closed(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def string(**keywords):
    return {"type": "string", **keywords}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


ADA = {"name": "Ada Lovelace", "age": 36}
SAFE_INTEGER = {"type": "integer", "minimum": -(2**53 - 1), "maximum": 2**53 - 1}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
UUID = "123e4567-e89b-42d3-a456-426614174000"
STEP = {
    "explanation": "Subtract seven from both sides, so that the unknown stands alone.",
    "output": "8x = -30",
}

# name: (schema, valid documents)
CASES = {
    "person": written_by_pydantic(Person, ADA, {**ADA, "nickname": None, "names": [1, {"a": PROSE}]}),
    "review": written_by_pydantic(
        Review,
        {"mood": "très mitigé", "confidence": 0.875, "reason": PROSE},
        {"mood": "positive", "confidence": 1e-07, "reason": ""},
    ),
    "event": written_by_pydantic(
        Event, {"day": "2024-02-29", "starts": "2031-12-31T23:59:59.250+05:30", "lasts": "P3DT4H0M5S"}
    ),
    "host": written_by_pydantic(
        Host,
        {
            "id": UUID,
            "v4": "192.0.2.255",
            "v6": "2001:db8::8a2e:7334",
            "home": "https://example.org/a?b=%20#c",
        },
    ),
    "invoice": written_by_pydantic(
        Invoice,
        {"customer": ADA, "lines": [{"sku": "ABC-0042", "quantity": 999, "price": 19.99}] * 3, "paid": True},
    ),
    "tree": written_by_pydantic(
        Tree, {"value": -1, "children": [{"value": 2, "children": [{"value": 10**30}]}, {"value": 0}]}
    ),
    "owner": written_by_pydantic(
        Owner, {"pet": {"kind": "cat", "lives": 9}}, {"pet": {"kind": "dog", "tricks": ["sit", "roll over"]}}
    ),
    "solution": written_by_pydantic(Solution, {"steps": [STEP, STEP, STEP], "answer": PROSE}),
    "settings": written_by_pydantic(
        Settings, {}, {"ratio": -1.75}, {"level": 3, "ratio": 2.0, "port": 65535, "note": [None, 1.5e300]}
    ),
    "scores": written_by_pydantic(dict[str, float], {"speed": 0.5, "": -3, "größe": 6.02e23}),
    "counts_by_mood": written_by_pydantic(dict[Mood, int], {"negative": 2, "positive": 40}),
    "point": written_by_pydantic(tuple[float, float, str], [52.37, -4.9, "Amsterdam"]),
    "money": written_by_pydantic(decimal.Decimal, "-12.50", 3.25),
    "people": written_by_pydantic(Annotated[list[Person], Field(max_length=2)], [], [ADA, ADA]),
    "either_pet": written_by_pydantic(Cat | Dog | None, None, {"lives": 1}, {"tricks": []}),
    "any_object": ({"type": "object"}, [{}, {"a": {"b": [[], {}, True, PROSE, -0.0]}}]),
    "yes_or_no": ({"type": "boolean"}, [True, False]),
    "zod_user": (
        closed(id=SAFE_INTEGER, email=string(format="email", pattern=ZOD_EMAIL), admin={"type": "boolean"}),
        [{"id": 2**53 - 1, "email": "ada.lovelace+sluice@mail.example.org", "admin": False}],
    ),
    "zod_record": (
        {
            "type": "object",
            "propertyNames": string(pattern="^[a-z_]+$", maxLength=8),
            "additionalProperties": SAFE_INTEGER,
        },
        [{"north": 1, "far_west": -2}],
    ),
    "zod_tuple_draft_7": (
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            **array(
                [string(minLength=2, maxLength=5), {"type": "null"}],
                additionalItems={"type": "boolean"},
                maxItems=4,
            ),
        },
        [["水闸🚤"], ["ab", None, True, False]],
    ),
    "zod_intersection": (
        {
            "allOf": [
                {"type": "object", "properties": {"a": {"type": "integer", "minimum": 3}}, "required": ["a"]},
                {
                    "properties": {"a": {"maximum": 7}, "b": string(maxLength=3)},
                    "additionalProperties": False,
                },
            ]
        },
        [{"a": 3}, {"a": 7, "b": '\t"\\'}],
    ),
    "zod_result": (
        {
            "anyOf": [
                closed(ok={"const": True}, data=array(string(), maxItems=2)),
                closed(ok={"const": False}, error=string()),
            ]
        },
        [{"ok": True, "data": ["a", PROSE]}, {"ok": False, "error": "The gate is stuck."}],
    ),
    "zod_linked_list": (
        closed(label=string(maxLength=10), next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        [{"label": "first", "next": {"label": "second", "next": None}}],
    ),
    "type_list": (
        {"type": ["string", "integer", "null"], "maxLength": 4, "exclusiveMaximum": 0},
        ["abcd", -1, None],
    ),
    "mixed_enum": (
        {"enum": ['a"b', 1.5, 10, None, [1, "x"], {"k": False}]},
        ['a"b', 1.5, 10, None, [1, "x"], {"k": False}],
    ),
    "headers": (
        {
            "type": "object",
            "properties": {"x-id": {"minimum": 5}},
            "patternProperties": {"^x-": {"type": "integer"}, "^(sent|seen)_at$": string(format="time")},
            "additionalProperties": False,
        },
        [{"x-id": 5, "x-retries": 0, "sent_at": "08:30:00Z"}],
    ),
    "server": (
        closed(["name"], name=string(format="hostname"), contact=string(format="email", maxLength=30)),
        [{"name": "lock-7.example.org", "contact": "keeper@example.org"}],
    ),
    "search_pattern": (string(pattern=r"\d{2}[a-f]", minLength=5, maxLength=9), ["no 42b é", "00a\n\n"]),
    "even_letters": (string(pattern="^(ab|cd)+$", minLength=3, maxLength=7), ["abcd", "cdcdab"]),
    "slug_and_title": (
        closed(
            slug=string(pattern="^[a-z0-9]+(?:-[a-z0-9]+)*$", maxLength=40),
            title=string(minLength=10, maxLength=80),
        ),
        [
            {
                "slug": "how-locks-lift-boats-2",
                "title": "How locks lift boats, and why the water never runs out",
            }
        ],
    ),
    "coordinates": (
        closed(
            lat={"type": "number", "minimum": -90, "maximum": 90},
            lon={"type": "number", "exclusiveMinimum": -180, "exclusiveMaximum": 180.5},
        ),
        [{"lat": -90.0, "lon": 180.49999999999997}, {"lat": 2.5e-05, "lon": -179}],
    ),
    "matrix": (
        array(
            array({"type": "integer", "minimum": -9, "maximum": 9}, minItems=2, maxItems=2),
            minItems=2,
            maxItems=3,
        ),
        [[[1, 0], [-9, 9]]],
    ),
    "ref_with_siblings": (
        {"$defs": {"a/b": string(minLength=2)}, **closed(code={"$ref": "#/$defs/a~1b", "maxLength": 3})},
        [{"code": "NL"}],
    ),
    "one_of_types": (
        {"oneOf": [string(maxLength=2), {"type": "number", "maximum": -1}, array(False)]},
        ["", -1.0, []],
    ),
}

SCHEMAS = {name: schema for name, (schema, _) in CASES.items()}

# jsonschema checks these formats only with further packages.
FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
LABEL = re.compile(r"(?!-)[-a-zA-Z0-9]{1,63}(?<!-)")
URI_TEXT = re.compile(r"([-a-zA-Z0-9._~:/?#\[\]@!$&'()*+,;=]|%[0-9a-fA-F]{2})+")
for name, check in {
    "time": lambda text: datetime.time.fromisoformat(text).tzinfo,
    "date-time": lambda text: datetime.datetime.fromisoformat(text).tzinfo,
    "duration": lambda text: (
        text[0] == "P" and TypeAdapter(datetime.timedelta).validate_python(text) is not None
    ),
    "hostname": lambda text: len(text) <= 253 and all(map(LABEL.fullmatch, text.split("."))),
    "uri": lambda text: URI_TEXT.fullmatch(text) and urlsplit(text).scheme,
}.items():
    FORMATS.checks(name, raises=ValueError)(
        lambda value, check=check: not isinstance(value, str) or check(value)
    )


def finite(numeral):
    assert math.isfinite(float(numeral)), numeral
    return float(numeral)


def validate(text, schema):
    """Raises unless `text` is strict JSON that fits `schema`, formats included."""
    document = json.loads(text, parse_float=finite, parse_constant=finite)
    json.dumps(document, ensure_ascii=False).encode()  # fails on a lone surrogate
    jsonschema.validators.validator_for(schema)(schema, format_checker=FORMATS).validate(document)
