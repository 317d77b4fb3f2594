"""Terms that every caller reads as they were written."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from .errors import ConfigError

MAX_SIZE, MAX_DEPTH = 32 * 1024, 32


def checked_terms(capability: str, terms: Mapping[str, object]) -> dict[str, Any]:
    """A copy, since a later change to the arguments would raise no epoch."""
    try:
        _check(dict(terms), 1)
        text = json.dumps(dict(terms), allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()
        copy: dict[str, Any] = json.loads(text, object_pairs_hook=_without_repeats)
    except (TypeError, ValueError, OverflowError) as error:
        raise ConfigError(f"the terms of {capability} are not a JSON object that can be signed: {error}") from None
    if len(text) > MAX_SIZE:
        raise ConfigError(f"the terms of {capability} are over 32 KiB")
    return copy


def _check(value: object, depth: int) -> None:
    # Callers compare numbers as doubles.
    if isinstance(value, int) and Decimal(repr(float(value))) != value:
        raise ValueError(f"callers would round {value}; write it as a string")
    if isinstance(value, dict | list | tuple):
        if depth > MAX_DEPTH:
            raise ValueError(f"they have more than {MAX_DEPTH} levels")
        for member in value.values() if isinstance(value, dict) else value:
            _check(member, depth + 1)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("two keys are the same as strings")
    return members
