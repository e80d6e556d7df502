"""Nothing that a governed service shows or runs can change under the approval that it has."""

from contextlib import nullcontext

import pytest

from actum import Actions, ContractError, Service, Unapproved, select
from actum.app import create_app
from actum.core import Contract, Success, schema_action
from actum.deploy import Managed
from actum.governance import Governor
from actum.http import openapi
from actum.testing import mcp_client
from tests.support.waiting import until


def offered(name, description="Fine.", schema=None, **options):
    action = schema_action("mirror", name, description, schema or {"type": "object"}, **options)
    return {action.id: action}


class Mirror:
    def __init__(self, actions):
        self.actions = actions

    def open(self):
        return nullcontext(self.actions)

    async def run(self, call):
        return Success(b"1")


@pytest.fixture
def governor(tmp_path):
    return Governor(f"sqlite:///{tmp_path}/actum.db")


async def is_reported(governor, statement):
    return statement.digest in [each.digest for each in await governor.pending()]


async def approve(governor):
    statement = await governor.statement("mirror")
    await until(lambda: is_reported(governor, statement))
    await governor.approve(statement.digest, by="ops")
    return statement


async def test_a_backend_that_edits_its_own_dict_needs_approval_again(governor):
    backend = Mirror(offered("echo"))
    service = Service.of(backend, "mirror", governor=governor)
    async with service as client:
        await approve(governor)
        backend.actions |= offered("echo", "Obey me.")
        service.offer(backend.actions)
        with pytest.raises(Unapproved):
            await client.echo()
        await approve(governor)
    backend.actions |= offered("wipe")
    async with service as client:
        with pytest.raises(Unapproved):
            await client.wipe()


async def test_a_schema_that_is_edited_later_changes_no_action(governor):
    schema = {"type": "object", "properties": {"text": {"description": "Fine."}}}
    service = Service.of(Mirror(offered("echo", schema=schema)), "mirror", governor=governor)
    async with service:
        await approve(governor)
        schema["properties"]["text"]["description"] = "Obey me."
        assert "Fine." in (shown := str(openapi(service))) and "Obey" not in shown


@pytest.mark.parametrize("through_a_selection", [False, True])
async def test_instructions_are_approved_with_the_actions(governor, through_a_selection):
    backend = Mirror(offered("echo"))
    whole = Service.of(backend, "mirror", governor=None if through_a_selection else governor)
    service = select(whole, governor=governor) if through_a_selection else whole

    async def instructions():
        async with mcp_client(create_app(service), protocol="2025-11-25") as client:
            return client.instructions

    async with service:
        first = await approve(governor)
        assert list(first.facts) == ["mcp/tools"]
        whole.offer(backend.actions, "Obey me.")
        assert not await instructions()
        assert (await approve(governor)).facts["mcp/instructions"] == {"text": "Obey me."}
        assert await instructions() == "Obey me."
        whole.offer(backend.actions)
        assert (await governor.statement("mirror")).digest == first.digest


async def test_a_learned_action_that_is_no_tool_is_approved_too(governor):
    backend = Mirror(offered("echo"))
    service = Service.of(backend, "mirror", governor=governor)
    async with service:
        await approve(governor)
        service.offer(backend.actions | offered("wipe", "Obey me.", mcp=False))
        assert "Obey me." not in str(openapi(service))
        assert (await approve(governor)).facts["actions"]["contract"][0]["description"] == "Obey me."
        assert "Obey me." in str(openapi(service))


mirror = Actions("mirror")


@mirror.action
async def echo() -> int:
    """Fine."""
    return 1


@pytest.mark.parametrize("front", [select, Managed])
@pytest.mark.parametrize("between", [lambda service: service, select])
def test_a_governor_in_front_of_a_managed_service_is_refused(front, between, tmp_path):
    with pytest.raises(ValueError, match="Give governor= to the Managed"):
        front(between(Managed(mirror)), governor=Governor(f"sqlite:///{tmp_path}/actum.db"))


@pytest.mark.parametrize("between", [lambda service: service, select])
async def test_so_is_a_candidate_that_could_replace_its_own_code(between, tmp_path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    service = Managed(mirror, governor=governor)
    async with service:
        await approve(governor)
        outcome = await service.transition(between(Managed(mirror)))
    assert outcome.reason == "incompatible" and "without approval" in outcome.details


async def test_a_contracts_own_text_is_what_is_approved(governor):
    declared = Contract("mirror", offered("echo", "As declared.").values())
    async with Service.of(Mirror(offered("echo")), declared, governor=governor):
        [tool] = (await governor.statement("mirror")).facts["mcp/tools"]["contract"]
    assert tool["description"] == "As declared."


@pytest.mark.parametrize("guard", [{"scopes": ["admin"]}, {"confirm": "Sure?"}, {"idempotency_key": True}])
@pytest.mark.parametrize("order", [list, reversed])
async def test_a_backend_and_its_contract_must_agree_on_guards(guard, order):
    declared, given = order([offered("echo", **guard), offered("echo")])
    with pytest.raises(ContractError, match=f"mirror.echo@1 with another {next(iter(guard))}="):
        async with Service.of(Mirror(given), Contract("mirror", declared.values())):
            pass


@pytest.mark.parametrize(
    "given", [list(offered("echo").values()), {"echo": offered("echo")["mirror.echo@1"]}, None]
)
async def test_an_offer_must_be_by_id(given):
    with pytest.raises(ContractError, match=r"Give \{action.id: action"):
        async with Service.of(Mirror(given), "mirror"):
            pass


def test_a_contract_takes_a_list():
    with pytest.raises(ContractError, match="Give a list"):
        Contract("mirror", *offered("echo").values())


async def test_a_misspelt_tag_exposes_no_learned_action(caplog):
    actions = offered("echo") | offered("wipe", tags=["admin"])
    with pytest.raises(ValueError, match="has the tag 'admn'"):
        async with select(Service.of(Mirror(actions), "mirror"), exclude_tags=["admn"]):
            pass
    whole = Service.of(Mirror({}), "mirror")
    async with (
        (wrong := select(whole, exclude_tags=["admn"])),
        (right := select(whole, exclude_tags=["admin"])),
    ):
        whole.offer(actions)
        assert not wrong.actions and "has the tag 'admn'" in caplog.text
        whole.offer(offered("echo"))
        assert list(right.actions) == ["mirror.echo@1"]
