"""Stored idempotency keys hold the digest of their input, so it stays what release 0.2 computed."""

import hashlib
import json

import pytest

from actum._core.idempotency.digest import digest_of
from tests.support.fuzz import fuzz, json_values


def released(payload):
    try:
        value = json.loads(
            payload,
            object_pairs_hook=lambda pairs: {"": sorted(pairs, key=lambda pair: pair[0])},
            parse_float=lambda text: {"number": text},
        )
    except ValueError:
        return hashlib.sha256(payload).hexdigest()
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@pytest.mark.parametrize(
    "text",
    [
        '{"b": 1.50, "a": [1E3, -0, -0.0, 1e999, true, false, null, {}, []], "b": 0}',
        '["é\\u00e9\\ud83d\\n\\"\x7f😀", NaN, -Infinity, 123456789012345678901234567890]',
        '{"a":' * 150 + "[[1]]" + "}" * 150,
        "1" * 5000,
        '{"cut": ',
        "",
    ],
    ids=range(6),
)
def test_awkward_input_keeps_its_digest(text):
    assert digest_of(text.encode()) == released(text.encode())


@fuzz(100)
def test_any_input_keeps_its_digest(draw):
    payload = json.dumps(draw(json_values(["", "number", "é"]))).encode()
    assert digest_of(payload) == released(payload)
