import asyncio
import time
from types import SimpleNamespace

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mcp import Client
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.streamable_http import streamable_http_client
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from actum import Unavailable
from actum.app import create_app
from actum.http import Bearer, Jwt, ProtectedResource
from tests.support.servers import serving
from tests.support.web import Desk, bearer, browsing, request, value

KEYS = {"old": rsa.generate_private_key(65537, 2048), "new": ec.generate_private_key(ec.SECP256R1())}
ALGORITHMS = {"old": "RS256", "new": "ES256"}


class Issuer:
    """An OAuth provider, served on loopback."""

    def __init__(self):
        self.published, self.fetches, self.broken, self.url = ["old"], 0, None, ""

    def token(self, kid="old", **claims):
        claims = {"iss": self.url, "aud": "shop", "sub": "ada", "exp": time.time() + 600} | claims
        given = {name: each for name, each in claims.items() if each is not None}
        return jwt.encode(given, KEYS[kid], ALGORITHMS[kid], {"kid": kid})

    def verifier(self, **settings):
        return Jwt(**{"issuer": self.url, "audience": "shop", "jwks_url": f"{self.url}/keys"} | settings)

    async def keys(self, request):
        self.fetches += 1
        keys = [
            jwt.get_algorithm_by_name(ALGORITHMS[kid]).to_jwk(KEYS[kid].public_key(), as_dict=True)
            | {"kid": kid}
            for kid in self.published
        ]
        return self.broken or JSONResponse({"keys": [{"kty": "future"}, {"kty": "oct", "k": "a2V5"}, *keys]})

    async def metadata(self, request):
        endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token")}
        return JSONResponse({"issuer": self.url, "response_types_supported": ["code"], **endpoints})

    async def grant(self, request):
        token = self.token(sub="agent", aud=(await request.form())["resource"])
        return JSONResponse({"access_token": token, "token_type": "Bearer"})


@pytest.fixture
async def issuer():
    issuer = Issuer()
    routes = [
        Route("/keys", issuer.keys),
        Route("/.well-known/oauth-authorization-server", issuer.metadata),
        Route("/token", issuer.grant, methods=["POST"]),
    ]
    async with serving(Starlette(routes=routes)) as issuer.url:
        yield issuer


@pytest.mark.parametrize(
    "claims", [{"scope": "a b"}, {"scp": ["a", "b"]}, {"scp": "a b", "aud": ["x", "shop"]}]
)
async def test_a_good_token_gives_its_subject_scopes_and_claims(issuer, claims):
    identity = await issuer.verifier()(issuer.token(team="red", **claims))
    assert (identity.subject, identity.scopes, identity.claims["team"]) == ("ada", {"a", "b"}, "red")


async def test_no_bad_token_reaches_a_handler(issuer, surface, caplog):
    caplog.set_level("DEBUG", "actum")
    claims = jwt.decode(issuer.token(), options={"verify_signature": False})
    bad = [
        *(issuer.token(**{claim: None}) for claim in ("exp", "aud", "iss", "sub")),
        issuer.token(exp=time.time() - 1),
        issuer.token(exp=[]),
        issuer.token(nbf=time.time() + 600),
        issuer.token(aud="another"),
        issuer.token(iss=issuer.url[:-1]),
        issuer.token("new"),
        jwt.encode(claims, None, "none", {"kid": "old"}),
        jwt.encode(claims, "k" * 32, "HS256"),
        jwt.encode(claims, rsa.generate_private_key(65537, 2048), "RS256", {"kid": "old"}),
        issuer.token()[:-6],
        "not.a.token",
    ]
    desk = Desk()
    async with browsing(create_app(desk, auth=Bearer(issuer.verifier()))) as client:
        for token in bad:
            assert (await client.send(request(surface, "who", headers=bearer(token)))).status_code == 401
            assert token not in caplog.text
        assert desk.calls == 0
        assert value(await client.send(request(surface, "who", headers=bearer(issuer.token())))) == "ada"


async def test_keys_are_fetched_once_however_many_tokens_ask(issuer):
    verify = issuer.verifier(cooldown=600)
    assert all(await asyncio.gather(*(verify(issuer.token()) for _ in range(20))))
    for _ in range(20):
        assert await verify(issuer.token("new")) is None
    assert issuer.fetches == 1


async def test_a_new_key_is_fetched_when_first_seen(issuer):
    verify = issuer.verifier(cooldown=0)
    assert await verify(issuer.token())
    issuer.published = ["new"]
    assert await verify(issuer.token("new"))
    assert await verify(issuer.token()) is None


async def test_a_withdrawn_key_stops_serving_at_the_next_refresh(issuer):
    verify = issuer.verifier(cooldown=0, refresh=0)
    assert await verify(issuer.token())
    issuer.published = ["new"]
    assert await verify(issuer.token()) is None


@pytest.mark.parametrize("broken", [JSONResponse({"keys": []}, 500), JSONResponse("no keys")])
async def test_a_key_server_that_is_down_gives_503_until_it_is_back(issuer, surface, broken):
    issuer.broken = broken
    async with browsing(create_app(Desk(), auth=Bearer(issuer.verifier(cooldown=0)))) as client:
        got = await client.send(request(surface, "who", headers=bearer(issuer.token())))
        assert (got.status_code, got.json()["code"]) == (503, "Unavailable")
        issuer.broken = None
        assert value(await client.send(request(surface, "who", headers=bearer(issuer.token())))) == "ada"


async def test_a_key_server_that_is_down_is_asked_at_a_bounded_rate(issuer):
    issuer.broken, verify = JSONResponse({}, 500), issuer.verifier(cooldown=600)
    for _ in range(5):
        with pytest.raises(Unavailable):
            await verify(issuer.token())
    assert issuer.fetches == 1


async def test_cached_keys_outlast_an_outage_for_max_stale_only(issuer):
    patient, strict = (issuer.verifier(cooldown=0, refresh=0, max_stale=seconds) for seconds in (600, 0))
    assert await patient(issuer.token()) and await strict(issuer.token())
    issuer.broken = JSONResponse({}, 500)
    assert await patient(issuer.token())
    with pytest.raises(Unavailable):
        await strict(issuer.token())


@pytest.mark.parametrize(
    "settings", [{"algorithms": ["HS256"]}, {"algorithms": ["none"]}, {"audience": None}, {"issuer": ""}]
)
def test_no_setting_turns_a_check_off(settings):
    with pytest.raises(ValueError, match="Give"):
        Jwt(**{"issuer": "i", "audience": "a", "jwks_url": "https://id.example.test/keys"} | settings)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_finds_its_way_from_a_401_to_a_call(issuer, mode):
    async def nothing(*_):
        return None

    async def forward(scope, receive, send):
        await app(scope, receive, send)

    async with serving(forward, lifespan="off") as url:
        # Not at a path that the client would try by itself: only the challenge leads to the metadata.
        resource = ProtectedResource(resource=f"{url}/shop", authorization_servers=[issuer.url])
        app = Starlette(routes=resource.routes)
        app.mount(
            "/shop",
            create_app(
                Desk(),
                auth=Bearer(issuer.verifier(audience=[f"{url}/shop", f"{url}/shop/mcp"]), resource=resource),
            ),
        )
        storage = SimpleNamespace(
            get_tokens=nothing, set_tokens=nothing, get_client_info=nothing, set_client_info=nothing
        )
        oauth = ClientCredentialsOAuthProvider(
            f"{url}/shop/mcp", storage, "agent", "secret", issuer=issuer.url
        )
        async with (
            httpx2.AsyncClient(auth=oauth) as http,
            Client(streamable_http_client(f"{url}/shop/mcp", http_client=http), mode=mode) as client,
        ):
            assert (await client.call_tool("who")).structured_content == {"value": "agent"}
