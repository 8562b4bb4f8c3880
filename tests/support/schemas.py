"""Checks records against schemas/."""

import json
from functools import cache
from pathlib import Path

from jsonschema.validators import validator_for

FOLDER = Path(__file__).resolve().parents[2] / "schemas"


@cache
def _validator(name):
    schema = json.loads((FOLDER / f"{name}.schema.json").read_text())
    return validator_for(schema)(schema)


def validated(name, record):
    _validator(name).validate(record)
    return record
