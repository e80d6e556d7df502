"""Whatever the headers, there is no server error, and the handler runs only for those that should pass."""

import base64
import ipaddress
import json
import re
from urllib.parse import urlsplit

import pytest
from hypothesis import strategies as st

from actum import Identity
from actum.app import create_app
from actum.http import Bearer, ProtectedResource
from tests.fuzz.target import Target
from tests.support.fuzz import damaged, exchange, fuzz
from tests.support.mcp import MODERN, VERSIONS, Client, checked, value

GOOD = {
    b"host": [b"localhost:8000", b"127.0.0.1", b"[::1]:8000", b"tools.example.test"],
    b"origin": [b"https://app.example.test"],
    b"authorization": [b"Bearer secret"],
    b"content-type": [b"application/json", b"Application/JSON; charset=utf-8"],
    b"accept": [b"application/json, text/event-stream"],
    b"actum-action": [b"target.route@1"],
    b"traceparent": [b"00-%b-%b-01" % (b"1" * 32, b"2" * 16)],
    b"mcp-session-id": [b"abc"],
    b"mcp-protocol-version": [MODERN.encode()],
    b"mcp-method": [b"tools/call"],
    b"mcp-name": [b"route", b"=?base64?cm91dGU=?="],
    b"mcp-param-region": [b"eu", b"=?base64?ZXU=?="],
}
PIECES = [
    b".",
    b":",
    b"@",
    b"/",
    b"\\",
    b"#",
    b",",
    b";",
    b" ",
    b"\t",
    b"[",
    b"]",
    b"%",
    b"=",
    b'"',
    b"\xa0",
    b"\xb2",
]
PIECES += [b".other.test", b"other.test", b"localhost", b":99999", b"null", b"=?base64?", b"?=", b"9" * 5000]
#: HTTP parsers refuse control characters before an application sees them.
SPLINTERS = st.sampled_from(PIECES) | st.lists(
    st.integers(32, 255).filter(lambda b: b != 127), max_size=4
).map(bytes)


async def verify(token):
    return Identity("ada") if token == "secret" else None


@pytest.fixture
def target():
    return Target()


@pytest.fixture
def app(target):
    resource = ProtectedResource(
        resource="https://tools.example.test/mcp", authorization_servers=["https://id.example.test"]
    )
    return create_app(
        target,
        auth=Bearer(verify, resource=resource),
        allowed_hosts=["tools.example.test"],
        allowed_origins=["https://app.example.test"],
    )


def call(version, region="eu"):
    message = Client(version).message("tools/call", {"name": "route", "arguments": {"region": region}})
    return json.dumps(message).encode()


def name_in(url):
    parts = urlsplit(url.decode("ascii"))
    assert "@" not in parts.netloc and not (parts.path or parts.query or parts.fragment)
    return parts.hostname.removesuffix(".")


def check_they_should_pass(headers, mirrors):
    """Read the headers that reached the handler again, with the standard library."""

    def only(name):
        [found] = [text for key, text in headers if key == name]
        return found

    host = name_in(b"//" + only(b"host"))
    is_named = host in ("tools.example.test", "localhost") or host.endswith(".localhost")
    assert is_named or ipaddress.ip_address(host).is_loopback
    if b"origin" in dict(headers):
        assert name_in(only(b"origin")) in ("app.example.test", host)
    scheme, token = only(b"authorization").split()
    assert (scheme.lower(), token) == (b"bearer", b"secret")
    declared = next(text for key, text in headers if key == b"content-type")
    assert declared.split(b";")[0].strip().lower() == b"application/json"
    for name, wanted in mirrors.items():
        wrapped = re.fullmatch(rb"=\?base64\?(.*)\?=", only(name))
        assert (base64.b64decode(wrapped[1], validate=True) if wrapped else only(name)) == wanted


@fuzz(500)
def test_any_headers(draw, run, app, target):
    version = draw(st.sampled_from([None, MODERN, MODERN, VERSIONS[1]]))
    headers = {name: draw(st.sampled_from(good)) for name, good in GOOD.items()}
    headers[b"mcp-protocol-version"] = (version or MODERN).encode()
    spoilt = draw(st.lists(st.sampled_from(list(GOOD)), max_size=2, unique=True))
    pairs = []
    for name, good in headers.items():
        how = draw(st.sampled_from(["damage", "damage", "repeat", "drop"])) if name in spoilt else "keep"
        pairs += [(name, good)] if how in ("keep", "repeat") else []
        pairs += [(name, damaged(draw, good, SPLINTERS).strip())] if how in ("damage", "repeat") else []
    path, body = ("/mcp", call(version)) if version else ("/api/actions/target/route", b'{"region": "eu"}')
    target.regions.clear()
    answer = run(exchange(app, path, pairs, body))

    assert answer.status in ((200, 400, 401, 403, 404, 415) if spoilt else (200,))
    assert not re.search(rb"[\0\r\n]", b"".join(answer.headers.values()))
    assert (answer.status == 401) == (b"www-authenticate" in answer.headers)
    assert target.regions == (["eu"] if answer.status == 200 else [])
    if "jsonrpc" in (document := json.loads(answer.body)):
        checked(answer.body, version, "tools/call")
    elif answer.status != 200:
        assert document["kind"] == "refused"
    if answer.status == 200:
        mirrors = {b"mcp-protocol-version": MODERN.encode(), b"mcp-method": b"tools/call"}
        mirrors |= {b"mcp-name": b"route", b"mcp-param-region": b"eu"}
        check_they_should_pass(pairs, mirrors if version == MODERN else {})


@fuzz(100)
def test_a_mirrored_header_passes_for_its_own_text_alone(draw, run, app):
    texts = st.text(max_size=4) | st.sampled_from([" eu", "eu", "EU", "=?base64?ZXU=?=", "=?base64??="])
    region = draw(texts)
    mirrored = draw(st.just(region) | texts)
    headers = {name: good[0] for name, good in GOOD.items()}
    headers[b"mcp-param-region"] = b"=?base64?%b?=" % base64.b64encode(mirrored.encode())
    answer = run(exchange(app, "/mcp", list(headers.items()), call(MODERN, region)))
    message = checked(answer.body, MODERN, "tools/call")
    if mirrored == region:
        assert value(message) == region
    else:
        assert (answer.status, message["error"]["code"]) == (400, -32020)
