"""A request is a value that can be stored."""

import dataclasses

import pytest

from actum import Identity
from actum.core import SURFACES, Answers, Invocation, schema_action

SPEC = schema_action("shop", "pay", "Pay.", {"type": "object"})
PAYLOAD = '{"cents": 1.10000000000000000001, "to": "Åse"} '.encode()


def request(*given, **more):
    return Invocation(SPEC, PAYLOAD, SURFACES["http"], *given, **more).request


def test_a_request_comes_back_whole():
    answers = Answers({"confirm": {"action": "accept"}}, "a.b")
    full = request(Identity("ada", tenant="acme"), answers=answers, idempotency_key="cart-\ud800")
    assert (full.action, full.payload, full.caller.tenant, full.answers) == (
        SPEC.id,
        PAYLOAD,
        "acme",
        answers,
    )
    for each in full, request():
        assert type(each).from_json(each.to_json()) == each
    assert full.id != request().id
    with pytest.raises(dataclasses.FrozenInstanceError):
        full.key = "another"


def test_anything_else_is_refused():
    stored = (sent := request()).to_json()
    newer = stored.replace(b'"format": 1', b'"format": 2')
    for data in [newer, b"[]", b"{}", *(stored[:length] for length in range(len(stored)))]:
        with pytest.raises(ValueError, match="no stored request"):
            type(sent).from_json(data)
