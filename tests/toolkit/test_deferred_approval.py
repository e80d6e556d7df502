"""Questions as pydantic-ai's deferred approval."""

import json
import time
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import Agent, DeferredToolRequests, ToolApproved
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from actum import Actions, Service, current_call
from actum.toolkit import Toolkit


class Address(BaseModel):
    city: str


class Run:
    def __init__(self, tool, days=365, keys=None, **settings):
        shop, self.ran = Actions("shop"), []

        @shop.action(confirm="Refund {id}?")
        async def refund(id: int) -> None:
            """Refund."""
            self.ran.append(id)

        @shop.action(confirm="Ship {id}?", asks=True)
        async def ship(id: int) -> None:
            """Ship."""
            self.ran.append((await current_call().ask("address", "Where to?", Address)).city)

        @shop.action(confirm="Purge after {days} days?")
        async def purge(id: int, days: int = days) -> None:
            """Purge."""
            self.ran.append(days)

        @shop.action(confirm="{number}")
        async def bill(id: int, number: UUID = Field(default_factory=uuid4)) -> None:
            """Bill."""
            self.ran.append(str(number))

        def model(messages, info):
            return ModelResponse([TextPart("done") if messages[1:] else ToolCallPart(tool, {"id": 1}, "it")])

        toolsets = [Toolkit(Service(shop, keys=keys), **settings).pydantic_ai()]
        self.agent = Agent(FunctionModel(model), toolsets=toolsets, output_type=[str, DeferredToolRequests])

    async def start(self):
        self.result = await self.agent.run("go")
        return self.asked()

    async def resume(self, approval=True, with_metadata=True, **more):
        requests = self.result.output
        metadata = {"it": json.loads(json.dumps(requests.metadata["it"])) | more} if with_metadata else None
        results = requests.build_results(approvals={"it": approval}, metadata=metadata)
        self.result = await self.agent.run(
            message_history=self.result.all_messages(), deferred_tool_results=results
        )
        return self.asked()

    def asked(self):
        if self.result.output != "done":
            [question] = self.result.output.metadata["it"]["questions"].values()
            return question["message"]


@pytest.mark.parametrize("with_metadata", [True, False])
@pytest.mark.parametrize("approval", [True, False])
async def test_a_call_runs_only_once_it_is_approved(approval, with_metadata):
    run = Run("refund")
    assert (await run.start(), run.ran) == ("Refund 1?", [])
    assert await run.resume(approval, with_metadata) is None
    assert run.ran == [1] * approval


@pytest.mark.parametrize("with_metadata", [True, False])
async def test_arguments_that_change_after_approval_are_asked_about_again(with_metadata):
    run, changed = Run("refund"), ToolApproved(override_args={"id": 2})
    await run.start()
    assert (await run.resume(changed, with_metadata), run.ran) == ("Refund 2?", [])
    assert (await run.resume(changed), run.ran) == (None, [2])


@pytest.mark.parametrize(
    ("field", "value", "asked"), [("args", {"id": 3}, "Refund 3?"), ("tool_name", "ship", "Ship 1?")]
)
async def test_an_edited_history_is_asked_about_again(field, value, asked):
    run = Run("refund")
    await run.start()
    setattr(run.result.all_messages()[1].parts[0], field, value)
    assert (await run.resume(), run.ran) == (asked, [])


async def test_a_form_needs_its_fields_and_earlier_answers_are_kept():
    run = Run("ship")
    assert [await run.start(), await run.resume(), await run.resume()] == [
        "Ship 1?",
        "Where to?",
        "Where to?",
    ]
    assert (await run.resume(answers={"address": {"city": "Oslo"}}), run.ran) == (None, ["Oslo"])


async def test_a_toolkits_own_callback_answers_in_line():
    run = Run("refund", ask=lambda question: True)
    assert (await run.start(), run.ran) == (None, [1])


@pytest.mark.parametrize("with_metadata", [True, False])
async def test_an_approval_counts_once(with_metadata):
    run = Run("refund")
    await run.start()
    waiting = run.result
    assert await run.resume(True, with_metadata) is None
    run.result = waiting
    assert (await run.resume(True, with_metadata), run.ran) == ("Refund 1?", [1])


async def test_a_default_that_changes_after_the_question_is_asked_about_again():
    before, after = Run("purge"), Run("purge", days=7)
    await before.start()
    after.result = before.result
    assert (await after.resume(), after.ran) == ("Purge after 7 days?", [])
    assert (await after.resume(), after.ran) == (None, [7])


async def test_what_a_factory_made_runs_as_it_was_shown():
    run = Run("bill")
    shown = await run.start()
    assert (await run.resume(), run.ran) == (None, [shown])


async def test_a_process_with_another_key_store_refuses_the_approval(tmp_path):
    here, there = Run("refund"), Run("refund", keys=f"sqlite:///{tmp_path}/other.db")
    await here.start()
    there.result = here.result
    await there.resume()
    assert there.ran == [] and "keys=" in str(there.result.all_messages())


async def test_an_approval_that_is_too_old_to_be_remembered_is_asked_for_again(monkeypatch):
    run = Run("refund")
    await run.start()
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 31 * 24 * 3600)
    assert (await run.resume(), run.ran) == ("Refund 1?", [])
