"""A server's secrets reach neither its callers nor the store, and ordinary words pass unharmed."""

import base64
import json
import logging
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actum.gateway._config.secrets.found import Secrets
from actum.gateway._server.mask import Mask
from tests.gateway.desk import approved, entry, front, tool
from tests.gateway.servers import node_server, unruly, unruly_remote
from tests.support.waiting import until

LETTERS = "correcthorsestaple"
AWKWARD = 'p@ss/w"ö\\rd & 9🔑x'
KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----"


def message(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).replace('"$ID"', "$ID")


async def test_each_spelling_of_a_secret_is_masked_in_results_errors_progress_and_the_log(tmp_path, caplog):
    caplog.set_level(logging.INFO, "actum")
    env = {"DB_PASSWORD": LETTERS, "API_KEY": AWKWARD, "TLS_KEY": KEY, "PIN_SECRET": "4929173650128847"}
    server = unruly("--instructions", "postgres://ann:onlyletterspassword@db/shop", env=env)
    escaped = json.dumps(AWKWARD)[1:-1]
    spellings = [
        *(LETTERS, "onlyletterspassword", AWKWARD, KEY, KEY.splitlines()[1], json.dumps(KEY)[1:-1]),
        *(escaped, escaped.replace("/", "\\/").replace("&", "\\u0026"), json.dumps(escaped)[1:-1]),
        *(quote(AWKWARD), quote_plus(AWKWARD), quote(AWKWARD, safe="").lower(), quote(quote(AWKWARD))),
    ]
    text, masked = "|".join(spellings), "|".join("***" for _ in spellings)
    gateway, _ = await approved(tmp_path, {"odd": server})
    async with front(gateway) as client:

        async def say(*lines, **more):
            return await client.send("tools/call", name="odd__say", arguments={"lines": lines}, **more)

        echoed = await client.call("odd__echo", text=text, pin=4929173650128847, **{LETTERS: 1})
        assert echoed["structuredContent"]["value"] == {"text": masked, "pin": "***", "***": 1}
        assert json.loads(echoed["content"][0]["text"].replace(" ***,", " 0,"))["text"] == masked

        error = {"code": -32050, "message": text, "data": {"why": [text]}}
        said = await say(message(id="$ID", error=error))
        assert said.json()["error"] == {"code": -32050, "message": masked, "data": {"why": [masked]}}

        report = {"progressToken": "$ID", "progress": 1, "message": text}
        exact = f'{{"jsonrpc":"2.0","id":$ID,"result":{{"content":[],"a":"{LETTERS}","b":0.10000000000000000001}}}}'
        said = await say(
            message(method="notifications/progress", params=report), exact, _meta={"progressToken": 1}
        )
        assert f'"message":"{masked}"' in said.text and '"a":"***","b":0.10000000000000000001' in said.text

        await client.call("odd__stderr", text=f"got {quote_plus(AWKWARD)}\n")
        await until(lambda: "[odd] got ***" in caplog.text)


@pytest.mark.parametrize("before", [b"", b"a", b"ab"])
@pytest.mark.parametrize("altchars", [b"+/", b"-_"])
def test_a_secret_in_base64_is_masked_and_the_rest_still_decodes(before, altchars):
    secret = "k3Jx???>>>9Qw2~~~Lm5"
    encoded = base64.b64encode(b"id:" + before + secret.encode() + b";end", altchars).decode()
    masked = json.loads(Mask(Secrets({secret}, {secret})).json(json.dumps(encoded).encode()))
    decoded = base64.b64decode(masked, altchars, validate=True)
    assert decoded.startswith(b"id:" + before) and decoded.endswith(b";end")
    assert decoded[len(before) + 4 : -5] == b"*" * (len(secret) - 2)


def test_a_secret_is_masked_when_the_server_decodes_it_or_escapes_all_of_it():
    secrets = Secrets()
    secrets.add_known("k3Jx%409Qw2Lm5")
    secrets.add_within([f"Basic {base64.b64encode(b'ann:' + LETTERS.encode()).decode()}"])
    secrets.add_named({"ACME": "q7Zp2LmX9vRt4KbW8nYc"})
    escaped = "".join(f"%{ord(each):02X}" for each in LETTERS)
    assert Mask(secrets).text(f"k3Jx@9Qw2Lm5 {LETTERS} {escaped} q7Zp2LmX9vRt4KbW8nYc") == "*** *** *** ***"


async def test_what_may_occur_by_chance_is_not_masked(tmp_path):
    env = {
        "DB_PASSWORD": "postgres",
        "ADMIN_PASSWORD": "password123",
        "OTHER_PASSWORD": "administrator",
        "TOKEN_LIMIT": "10000000",
        "AUTH_TYPE": "client_credentials",
        "AUTH_USER": "ann.smith@example.com",
        "JIRA_PROJECT_KEY": "PLATFORM2030",
        "TOKEN_URL": "https://id.example.com/oauth2/token",
        "SIGNING_KEY": str(tmp_path),
        "TOKEN_CACHE": str(tmp_path / "not-yet-written"),
        "GOOGLE_APPLICATION_CREDENTIALS": "./keys/account.json",
        "API_KEY_HEADER": "X-Api-Key",
    }
    gateway, _ = await approved(tmp_path, {"odd": unruly(env={**env, "TLS_KEY": KEY})})
    words = [*env.values(), KEY.splitlines()[0]]
    async with front(gateway) as client:
        assert await client.value("odd__echo", words=words) == {"words": words}


async def test_a_name_under_a_secrets_word_is_not_masked(tmp_path):
    env = {
        "AZURE_KEY_VAULT": "contoso-production-eu2",
        "AUTH_DATABASE": "CustomersProduction",
        "OAUTH_TOKEN_TABLE": "oauth_access_tokens",
        "CACHE_KEY": "orders_by_customer",
    }
    flags = "--partition-key customer_account_id --group-key=billing_account_id"
    gateway, _ = await approved(tmp_path, {"odd": unruly("--instructions", f"Use {flags}", env=env)})
    given = {"customer_account_id": 1, "billing_account_id": 2, **env}
    async with front(gateway) as client:
        assert await client.value("odd__echo", **given) == given


async def test_a_secret_that_looks_like_a_setting_is_masked(tmp_path):
    env = {
        "AUTH_HEADER": "k3Jx9Qw2Lm5Zt8Vb",
        "WEBHOOK_SECRET": "https://hooks.example.com/T0/B0/x7Kq2mV9pL4wZ8rT1nB6yH3c",
        "AWS_SECRET_ACCESS_KEY": "/Jx9Qw2Lm5/Zt8Vbk3Jx9Qw2Lm5",
        "DB_PASSWORD_PROD": LETTERS,
        "DB_PASS": "horse-battery-staple",
        "SHOP_API_KEY": "purple-monkey-dishwasher",
        "MAPS_KEY": "0b9f6c1e-77aa-4c1d-9e02-5d3c8a1f64be",
        "PASSWORD_FOR_STAGING": "Summer2030!",
    }
    gateway, _ = await approved(tmp_path, {"odd": unruly(env=env)})
    async with front(gateway) as client:
        assert await client.value("odd__echo", **env) == dict.fromkeys(env, "***")


async def test_a_remote_servers_token_is_masked(tmp_path):
    with unruly_remote(headers={"Authorization": f"Bearer {LETTERS}"}) as remote:
        gateway, _ = await approved(tmp_path, {"odd": remote})
        async with front(gateway) as client:
            seen = await client.call("odd__seen")
    assert seen["structuredContent"]["value"][-1]["headers"]["authorization"] == "***"
    assert LETTERS not in str(seen)


@pytest.mark.once
async def test_a_real_servers_environment_prompts_and_resources_are_masked(tmp_path):
    env = {"DB_PASSWORD": LETTERS, "OTHER_PASSWORD": "This is a plaintext resource"}
    gateway, _ = await approved(tmp_path, {"all": node_server("everything", env=env, resources=True)})
    async with front(gateway) as client:
        assert json.loads((await client.call("all__get-env"))["content"][0]["text"])["DB_PASSWORD"] == "***"
        prompt = await client.result("prompts/get", name="all__args-prompt", arguments={"city": LETTERS})
        assert "in ***" in prompt["messages"][0]["content"]["text"]
        read = await client.result("resources/read", uri="demo://resource/dynamic/text/1")
        assert read["contents"][0]["text"].startswith("Resource 1: ***")


@pytest.mark.parametrize("secret, quoted", [(LETTERS, LETTERS), (AWKWARD, quote_plus(AWKWARD))])
async def test_text_that_quotes_a_secret_is_kept_out_of_the_store(desk, monkeypatch, secret, quoted):
    monkeypatch.setenv("QUOTED", quoted)
    tools = [tool("leak", description=f"Uses {quoted}."), tool("fine", description="By client_credentials.")]
    (listed := desk.folder / "tools.json").write_text(json.dumps(tools))
    env = {"DB_PASSWORD": secret, "AUTH_TYPE": "client_credentials"}
    said = await desk.approve(
        odd=entry(unruly("--tools", listed, "--instructions", "Use ${QUOTED}"), env=env)
    )
    stored = (desk.folder / "approvals.json").read_text()
    assert quoted not in stored + said and "client_credentials" in stored
    assert "'leak' is left out. It quotes one of the server's secrets" in said


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(max_size=6), st.text(max_size=6), st.text(max_size=6), st.booleans())
def test_masked_json_is_json_without_the_secret(before, inside, after, is_ascii):
    secret = f"0a1b2c3d{inside}4e5f6g7h"
    written = json.dumps({"a": [before + secret + after, 1.5], "b": before + after}, ensure_ascii=is_ascii)
    masked = Mask(Secrets({secret}, {secret})).json(written.encode())
    assert json.loads(masked) == {"a": [before + "***" + after, 1.5], "b": before + after}
