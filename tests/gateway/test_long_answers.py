"""A long answer is read by its two ends, and comes to the same as a short one."""

import asyncio
import logging

import pytest

from actum.mcp._client.inbox import Inbox
from actum.mcp._client.log import ServerLog

ENVELOPES = [
    b'{"jsonrpc":"2.0","id":1,"result":%b}',
    b'{"jsonrpc": "2.0", "id": 1, "result":  %b }',
    b'{"result":%b,"jsonrpc":"2.0","id":1}',
    b'{"id":2,"result":%b,"id":1}',
    b'{"id":1,"result":%b,"id":2,"jsonrpc":"2.0"}',
    b'{"id":1,"result":%b,"error":{"code":1,"message":"No."}}',
    b'{"id":1,"result":%b,"method":"ping"}',
    b'{"id":1,"result":%b,"result":{"id":2}}',
    b'{"id":1,"result":{"inner":%b,"id":2}}',
    b'{"id":1,"result":{"inner":%b,"id":2}',
    b'{"id":1,"result":[%b]}',
    b'{"id":1,"result":%b]',
    b'{"id":1,"error":%b}',
    b'{"id":3,"result":%b}',
    b'{"result":%b}',
]


def outcomes(envelope, text):
    inbox = Inbox(ServerLog("odd", logging.getLogger("actum.gateway")), lambda kind: None)
    inbox.waiting = {each: asyncio.Future() for each in (1, 2)}
    inbox.receive(envelope % (b'{"text":"%b"}' % text.encode()))
    settled = {key: each.exception() or each.result() for key, each in inbox.waiting.items() if each.done()}
    return repr(settled).replace(text, "")


@pytest.mark.parametrize("envelope", ENVELOPES, ids=bytes.decode)
async def test_a_long_answer_settles_the_same_call_in_the_same_way(envelope):
    assert outcomes(envelope, "xyz" * 5000) == outcomes(envelope, "xyz")
