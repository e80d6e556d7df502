"""A key that no field reads is refused at any depth, unless its own class says what becomes of it."""

import dataclasses
import json
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, Json, RootModel, model_validator, with_config
from typing_extensions import TypeAliasType, TypedDict

from actum import InvalidInput
from actum._core.codec.output.codec import OutputCodec
from actum._core.questions.forms import form_of
from actum.toolkit import Toolkit
from tests.support.actions import call, declare


class Model(BaseModel):
    dry_run: bool = False


@dataclasses.dataclass
class Plain:
    dry_run: bool = False


@pydantic.dataclasses.dataclass
class Checked:
    dry_run: bool = False


class Keys(TypedDict, total=False):
    dry_run: bool


class Named(NamedTuple):
    dry_run: bool = False


class OwnInit(Model):
    def __init__(self, **fields):
        super().__init__(**fields)


class Validated(Model):
    @model_validator(mode="before")
    @classmethod
    def look(cls, value):
        return value


class Aliased(BaseModel):
    dry: bool = Field(False, validation_alias=AliasChoices("dry_run", "n"))


class Other(BaseModel):
    kind: Literal["other"]


def holding(kind, **config):
    return pydantic.create_model("Holder", __config__=ConfigDict(**config), it=kind)


def holding_with_init(kind):
    class Holder(BaseModel):
        it: kind
        again: "Holder | None" = None

        def __init__(self, **fields):
            super().__init__(**fields)

    return Holder


PLACES = {
    "alone": (lambda kind: kind, lambda value: value),
    "list": (lambda kind: list[kind], lambda value: [value]),
    "map": (lambda kind: dict[str, kind | None], lambda value: {"a": value}),
    "union": (lambda kind: Other | kind, lambda value: value),
    "alias": (lambda kind: TypeAliasType("Alias", tuple[kind, kind]), lambda value: [value, value]),
    "root": (lambda kind: RootModel[kind], lambda value: value),
    "text": (lambda kind: Json[kind], json.dumps),
    "tolerant model": (lambda kind: holding(kind, extra="ignore"), lambda value: {"it": value}),
    "own init": (holding_with_init, lambda value: {"it": value, "again": {"it": value}}),
}


async def send(annotation, value, padding=0):
    seen = []

    async def run(self, it: annotation) -> None:
        seen.append(it)

    async with Toolkit(declare(run)()) as toolkit:
        await toolkit.call("run", json.dumps({"it": value}) + " " * padding)
    return seen[0]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", [Model, Plain, Checked, Keys, Named, OwnInit, Validated, Aliased])
async def test_a_misspelt_key_is_refused(kind, place):
    annotation, value = PLACES[place]
    for padding in (0, 20_000):
        assert "True" in repr(await send(annotation(kind), value({"dry_run": True}), padding))
        with pytest.raises(InvalidInput):
            await send(annotation(kind), value({"dryrun": True}), padding)


async def test_the_whole_input_refuses_one_and_names_it():
    async def run(self, options: Model, /) -> None: ...

    with pytest.raises(InvalidInput, match="dryrun: Unknown field"):
        await call(declare(run), {"dryrun": True})


@dataclasses.dataclass
class Derived:
    total: int = dataclasses.field(init=False, default=0)


@pytest.mark.parametrize("padding", [0, 20_000])
@pytest.mark.parametrize(("annotation", "sent"), [(Aliased, {"dry": True}), (Derived, {"total": 1})])
async def test_a_fields_name_is_refused_where_it_would_not_be_read(annotation, sent, padding):
    with pytest.raises(InvalidInput, match="Unknown field"):
        await send(annotation, sent, padding)


async def test_a_class_that_says_so_ignores_or_keeps_unknown_keys():
    class Ignoring(Model, extra="ignore"): ...

    class Inheriting(Ignoring): ...

    class Keeping(OwnInit, extra="allow"): ...

    @with_config(ConfigDict(extra="ignore"))
    class IgnoringKeys(Keys): ...

    class InheritingKeys(IgnoringKeys): ...

    assert await send(Inheriting, {"x": 1}) == Inheriting()
    assert (await send(Keeping, {"x": 1})).model_extra == {"x": 1}
    assert await send(InheritingKeys, {"x": 1}) == {}
    assert await send(dict[str, Any], {"x": 1}) == {"x": 1}


async def test_a_models_own_init_still_runs_and_leaves_an_ordinary_instance():
    class Greeting(BaseModel):
        text: str
        _seen: Annotated[int, 0] = 0

        def __init__(self, name):
            super().__init__(text=f"Hi {name}")
            self._seen += 1

    got = await send(Greeting, {"name": "Ann"})
    assert got == Greeting("Ann") and vars(got) == {"text": "Hi Ann"}


def test_an_answer_to_a_form_is_held_to_the_same_rule():
    with pytest.raises(InvalidInput, match="dryrun: Unknown field"):
        form_of(Model)[1].decode(b'{"dryrun": true}')


@pytest.mark.parametrize("kind", [Model, Plain, Keys])
def test_a_result_may_gain_a_field(kind):
    assert OutputCodec(kind).decode(b'{"dry_run": true, "new": 1}') == kind(dry_run=True)
