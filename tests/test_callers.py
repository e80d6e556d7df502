"""One rule says who calls, whatever the identity is and wherever it goes."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx2
import pytest

from actum import Actions, Forbidden, Identity, Overloaded, Service, current_call
from actum._core.caller.identity import Caller, caller_of, lasting_claims_of
from actum.app import App
from actum.deploy import Worker
from actum.governance import Console, Governor
from actum.governance._model.record import JournalEntry
from actum.limits import RateLimit
from tests.governance import fleet
from tests.governance.world import actum
from tests.support.issuer import Issuer, issuing
from tests.support.servers import serving

KEY = uuid.UUID(int=7)
desk = Actions("desk")


@desk.action
def who() -> str:
    """Say who calls."""
    return repr(caller_of(current_call().identity))


@desk.action(scopes=["staff"])
def enter() -> bool:
    """Go in."""
    return True


class Row:
    def __init__(self, **columns):
        vars(self).update(columns)


@dataclass
class User:
    id: int
    company: Row
    seen: datetime
    subject = property(lambda self: self.id)
    tenant_id = property(lambda self: "acme")
    issuer = property(lambda self: "https://id")


def user(company=1):
    return User(42, Row(id=company), datetime.now(UTC))


CALLERS = [
    ("ada", Caller(None, None, "ada")),
    (0, Caller(None, None, "0")),
    (KEY, Caller(None, None, str(KEY))),
    (Identity("ada", tenant="acme"), Caller(None, "acme", "ada")),
    (Identity("ada", claims={"iss": "i", "tid": "t", "team": "red"}), Caller("i", "t", "ada")),
    (Identity("ada", claims={"tid": "t", "a": {"b": 5}}, tenant_claim="a.b"), Caller(None, "5", "ada")),
    ({"sub": KEY, "iss": "i", "org_id": 3, "team": "red"}, Caller("i", "3", str(KEY))),
    ({"subject": 42, "claims": {"iss": "i", "tenant": "t"}}, Caller("i", "t", "42")),
    (SimpleNamespace(subject="ada", tenant=Row(id=KEY)), Caller(None, str(KEY), "ada")),
    (user(), Caller("https://id", "acme", "42")),
]


@pytest.mark.parametrize(("identity", "caller"), CALLERS)
def test_any_identity_names_its_caller(identity, caller):
    assert caller_of(identity) == caller


@pytest.mark.parametrize("identity", [True, 1.5, "", {"name": "ada"}, {"sub": ["a"]}, Row(id=1)])
def test_an_identity_that_does_not_say_is_refused(identity):
    with pytest.raises(Forbidden, match="no subject"):
        caller_of(identity)


@pytest.mark.parametrize(
    "claims",
    [
        {"tid": "acme"},
        {"org_id": "acme", "org_name": "Acme"},
        {"custom:tenant_id": "acme"},
        {"https://shop.example.com/tenant": "acme"},
        {"organization": {"acme": {}}},
        {"organization": ["acme"]},
        {"firebase": {"tenant": "acme"}},
        {"o": {"id": "acme", "rol": "admin"}},
        {"tid": "acme", "tenant_id": "acme", "org": ""},
    ],
)
def test_the_tenant_is_found_where_providers_put_it(claims):
    assert Identity("ada", claims=claims).tenant == "acme"


def test_two_organisations_of_one_directory_are_two_tenants():
    found = [
        Identity("ada", claims={"tid": tid, "org_id": org}).tenant for tid, org in ("ab", "ac", ("a/b", "c"))
    ]
    assert found == ["a/b", "a/c", "a%2Fb/c"]


def test_a_refreshed_token_has_the_same_lasting_claims_and_another_workspace_has_not():
    passing = [
        "exp",
        "iat",
        "nbf",
        "jti",
        "sid",
        "nonce",
        "auth_time",
        "uti",
        "rh",
        "aio",
        "origin_jti",
        "event_id",
        "session_state",
        "gty",
    ]

    def digest(number, workspace, groups):
        claims = {**dict.fromkeys(passing, number), "app": {"workspace": workspace}, "groups": list(groups)}
        return lasting_claims_of(Identity("ada", ["read"], claims))

    assert digest(1, "red", "ab") == digest(2, "red", "ba") != digest(1, "blue", "ab")
    assert lasting_claims_of(user()) == lasting_claims_of(user()) != lasting_claims_of(user(company=2))
    for identity in None, "ada", Identity("ada", [], {"iss": "i", "exp": 1}, "acme"), {"sub": "ada"}:
        assert lasting_claims_of(identity) is None


async def test_a_tenant_claim_names_the_tenant_and_a_token_without_it_is_refused():
    async with issuing(Issuer()) as issuer:
        verify = issuer.verifier(tenant_claim="workspace")
        identity = await verify(issuer.token(workspace="red", tid="other", team="a"))
        assert (caller_of(identity), lasting_claims_of(identity)) == (Caller(issuer.url, "red", "ada"), None)
        for bad in None, "", ["red", "blue"], True:
            assert await verify(issuer.token(workspace=bad, tid="other")) is None
        assert (await issuer.verifier()(issuer.token(tid="other"))).tenant == "other"
        alone = await issuer.verifier(tenant_claim="iss")(issuer.token(team="a"))
        assert (caller_of(alone), lasting_claims_of(alone)) == (Caller(issuer.url, None, "ada"), None)
        with pytest.raises(ValueError, match="tenant_claim"):
            issuer.verifier(tenant_claim="")


async def test_the_command_line_names_a_tenant():
    call = "call", "tests.test_callers:desk"
    assert "tenant='acme'" in (await actum(*call, "--identity", "ada", "--tenant", "acme", "desk", "who")).out
    assert "Add --identity" in (await actum(*call, "--tenant", "acme", "desk", "who", status=2)).err
    assert (
        "is empty" in (await actum(*call, "--identity", "ada", "--tenant", "", "desk", "who", status=2)).err
    )


async def test_a_mapping_holds_scopes():
    async with (service := Service(desk)):
        for held in {"scopes": ["staff"]}, {"scope": "a staff"}, {"scp": ["staff"]}:
            async with service.as_({"sub": "ada", **held}) as client:
                assert await client.call(enter)
        for held in {}, {"scopes": {"staff": False}}, {"scope": "staffs"}:
            async with service.as_({"sub": "ada", **held}) as client:
                with pytest.raises(Forbidden):
                    await client.call(enter)


async def test_each_caller_has_a_rate_of_its_own():
    async with (service := Service(desk, interceptors=[RateLimit("1/hour", storage=None)])):
        for identity, _ in CALLERS:
            async with service.as_(identity) as client:
                await client.call(who)
        for same in Identity("ada"), {"sub": str(KEY)}, {"sub": "ada", "tenant_id": "acme", "team": "blue"}:
            async with service.as_(same) as client:
                with pytest.raises(Overloaded):
                    await client.call(who)


async def test_a_worker_sees_the_same_caller_and_lasting_claims(tmp_path):
    (tmp_path / "mirror.py").write_text(
        "from actum import Actions, current_call\n"
        "from actum._core.caller.identity import caller_of, lasting_claims_of\n"
        "desk = Actions('desk')\n"
        "@desk.action\n"
        "def who() -> str:\n"
        "    'Say who calls.'\n"
        "    return repr((caller_of(current_call().identity), lasting_claims_of(current_call().identity)))\n"
    )
    front = Actions("desk")
    front.action(who)
    async with (worker := Worker(front, "mirror:desk", root=tmp_path)):
        for identity, caller in CALLERS:
            async with worker.as_(identity) as client:
                assert await client.call(who) == repr((caller, lasting_claims_of(identity)))


@pytest.mark.parametrize(
    ("identity", "authors"),
    [
        (Identity(42), ["42"]),
        (Row(subject=KEY), [str(KEY)]),
        ({"sub": "ada", "tid": "acme"}, ["ada (acme)"]),
        (Row(email="ada@example.com"), []),
        (Row(subject=1.5), []),
        (True, ["typed"]),
    ],
)
async def test_the_console_takes_a_typed_name_only_where_nobody_is_signed_in(identity, authors, tmp_path):
    async def auth(request):
        return identity

    url, statement = f"sqlite:///{tmp_path}/a.db", fleet.statement("shop", "v1")
    fleet.write(url, [JournalEntry.about(statement, "proposal")])
    governor = Governor(url)
    async with serving(App(Console(governor, auth=auth, scopes=()))) as site, httpx2.AsyncClient() as http:
        form = {"do": "approve", "digest": statement.digest, "by": "typed"}
        form["expected"] = await governor.token("shop")
        answer = await http.post(f"{site}/approvals", data=form, headers={"Origin": site})
        assert answer.status_code == (303 if authors else 403)
        assert [each.by for each in await governor.audit(event="approval")] == authors
