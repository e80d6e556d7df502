"""A list of hosts: how it is written, and what its proxy lets through."""

import contextlib
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actum._os.sandbox.grants import Sandbox
from actum._os.sandbox.hosts import Host, is_granted, may_connect
from actum._os.sandbox.proxy import MOST_CONNECTIONS, NoConnection, read_request
from tests.sandbox.running import expect, output
from tests.support.judges import node
from tests.support.sandbox import website


@pytest.fixture
def looked_up(monkeypatch):
    """The names that the proxy looks up. Each one leads to loopback."""
    names, look_up = [], socket.getaddrinfo

    def to_loopback(name, *arguments, **settings):
        names.append(name)
        return look_up("127.0.0.1", *arguments, **settings)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    return names


async def test_a_granted_host_is_reached_in_each_way(bubblewrap):
    with website("hello") as site:
        expected = {
            f"get('http://localhost:{site.port}/page?q=1')": "hello",
            f"urllib.request.urlopen('http://localhost:{site.port}').headers['Connection']": "close",
            f"tunnel('localhost', {site.port})": "hello",
            f"direct('localhost', {site.port})": "hello",
            f"direct('127.0.0.1', {site.port})": "hello",
            f"get('http://localhost:{site.port}', 5_000_000)": 5_000_000,
            f"len([direct('localhost', {site.port}) for _ in range({MOST_CONNECTIONS + 2})])": MOST_CONNECTIONS
            + 2,
        }
        inherited = {"NO_PROXY": "localhost", "https_proxy": "http://127.0.0.1:1", "ALL_PROXY": "x"}
        expected["[each for each in os.environ if each in ('NO_PROXY', 'ALL_PROXY')]"] = []
        await expect(Sandbox(network=[f"localhost:{site.port}"]), expected, env=inherited)
    path, headers = site.requests[0]
    assert (path, headers["Host"], headers["Connection"]) == ("/page?q=1", f"localhost:{site.port}", "close")


async def test_a_denied_host_is_logged_with_its_grant_and_never_looked_up(bubblewrap, looked_up):
    with website("no") as site:
        log, attempts = (
            [],
            [f"get('http://localhost:{site.port}')", f"tunnel('data.other.test', {site.port})"],
        )
        await expect(Sandbox(network=["localhost"]), dict.fromkeys(attempts, "closed"), log=log.append)
    assert not site.requests and not looked_up
    assert log == [
        f'The sandbox denied a connection to {host}. To allow it, add "{host}" to the sandbox\'s network.'
        for host in (f"localhost:{site.port}", f"data.other.test:{site.port}")
    ]


async def test_a_name_that_leads_to_loopback_needs_that_granted_too(bubblewrap, looked_up):
    with website("inner") as site:
        name, address, log = f"db.mock.test:{site.port}", f"127.0.0.1:{site.port}", []
        attempts = [f"get('http://{name}')", f"direct('db.mock.test', {site.port})"]
        await expect(Sandbox(network=[name]), dict.fromkeys(attempts, "closed"), log=log.append)
        assert not site.requests
        assert len(log) == 2 and f'private address 127.0.0.1. To allow it, add "{address}"' in log[0]
        await expect(Sandbox(network=[name, address]), dict.fromkeys(attempts, "inner"))


@pytest.mark.once
async def test_nodes_fetch_goes_through_the_proxy(bubblewrap, looked_up):
    with website("hello") as site:
        script = f"fetch('http://api.mock.test:{site.port}').then(r => r.text()).then(console.log)"
        sandbox = Sandbox(network=[f"*.mock.test:{site.port}", f"localhost:{site.port}"])
        assert await output(sandbox, node(), "-e", script) == "hello\n"


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.2",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.0.9",
        "100.64.0.1",
        "224.0.0.1",
        "::",
        "::1",
        "fd00::1",
        "fe80::1",
        "fec0::1",
        "::ffff:10.0.0.1",
        "::10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
def test_a_private_address_needs_its_own_grant(address):
    assert not may_connect(Sandbox(network=["example.com"]).hosts, address, 443)
    assert not may_connect([Host(address, 8443)], address, 443)
    assert may_connect([Host(address)], address, 443)


def test_a_public_address_needs_none():
    assert all(may_connect([], each, 443) for each in ("93.184.215.14", "2606:2800::1", "64:ff9b::5db8:d70e"))


@pytest.mark.parametrize(
    ("grant", "destination", "is_allowed"),
    [
        ("Example.COM.", "example.com:443", True),
        ("example.com", "example.com:80", True),
        ("example.com", "example.com:22", False),
        ("example.com", "api.example.com:443", False),
        ("example.com:8443", "example.com:443", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", False),
        ("*.example.com", "badexample.com:443", False),
        ("*.0.0.1", "127.0.0.1:443", False),
        ("localhost:5432", "[0:0::1]:5432", True),
    ],
)
def test_what_a_grant_covers(grant, destination, is_allowed):
    assert is_granted(Sandbox(network=[grant]).hosts, Host.parse(destination)) == is_allowed


@pytest.mark.parametrize(
    ("written", "fix"),
    [
        (True, "must be an object"),
        ({"reed": []}, "unknown key 'reed'"),
        ({"read": "./docs"}, "must be a list"),
        ({"write": [""]}, "empty or not text"),
        ({"write": ["a\0"]}, "null character"),
        ({"network": "example.com"}, '"none" or "any"'),
        ({"network": ["any"]}, "no list around it"),
        *(
            ({"network": [each]}, "is no host")
            for each in ("https://a.com", "*", "a:0", "a:70000", "é.com", "::1")
        ),
    ],
)
def test_a_badly_written_sandbox_names_its_fix(written, fix):
    with pytest.raises(ValueError, match=fix):
        Sandbox.from_json(written)


def test_order_and_spelling_are_no_part_of_what_is_approved():
    sandbox = Sandbox(read=["b", "a", "a"], network=["B.com", "a.com.", "[0::1]:80"])
    assert sandbox.to_json() == {"read": ["a", "b"], "network": ["[::1]:80", "a.com", "b.com"]}
    assert Sandbox(network=[]).to_json() == Sandbox().to_json() == {"network": "none"}


PIECES = [
    b"CONNECT ",
    b"GET ",
    b"http://",
    b"a.com",
    b"[::1]",
    b":",
    b"443",
    b"@",
    b"/",
    b"*.",
    b"\r\n",
    b" HTTP/1.1",
]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=6), st.sampled_from(PIECES[:2]))
def test_any_request_is_refused_or_names_one_host(pieces, method):
    with contextlib.suppress(NoConnection):
        host, _ = read_request(method + b"".join(pieces) + b" HTTP/1.1\r\n\r\n")
        assert (
            host.port
            and Host.parse(str(host)) == host
            and Sandbox(network=[host.grant()]).hosts[0].allows(host)
        )
