import dataclasses
import datetime as dt
import decimal
import enum
import ipaddress
import pathlib
import uuid
from collections.abc import Sequence
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import httpx2
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    AnyUrl,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PositiveInt,
    RootModel,
    Secret,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from actum import Internal, InvalidInput, Service
from actum.app import create_app
from actum.testing import http_client
from actum.toolkit import Toolkit
from tests.support.actions import call, declare, returning

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Aliased(BaseModel):
    model_config = ConfigDict(extra="forbid")
    first: int = Field(validation_alias="in", serialization_alias="out")
    second: int = Field(validation_alias=AliasChoices("two", "deux"))
    third: int = Field(validation_alias=AliasPath("deep", 1, "down"))
    private: str = Field(exclude=True)
    card: str
    token: SecretStr

    @field_serializer("card")
    def masked(self, card):
        return "****"

    @computed_field
    def total(self) -> int:
        return self.first + self.second


@dataclasses.dataclass
class Point:
    x: float
    tags: set[str]


class Pair(NamedTuple):
    left: int
    right: str


class Options(TypedDict, total=False):
    depth: int


class Tree(BaseModel):
    children: list["Tree"] = []

    @model_validator(mode="after")
    def fine(self):
        return self


class Frozen(BaseModel, frozen=True, regex_engine="python-re", use_enum_values=True, extra="allow"):
    code: str = Field(pattern=r"(?=.*\d)")


class Page(BaseModel, Generic[T]):
    items: list[T]


class OneWay(BaseModel):
    model_config = ConfigDict(ser_json_timedelta="float")
    n: Annotated[int, AfterValidator(lambda n: 2 * n)]
    day: dt.date
    wait: dt.timedelta = dt.timedelta(seconds=90)

    @field_serializer("day")
    def norwegian(self, day) -> str:
        return f"{day:%d.%m.%Y}"


class WithJson(BaseModel):
    data: Json[list[int]]


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
BOTH_WAYS = [
    (str, "null \u2028 \0 é"),
    (int, 2**70),
    (float, 1.0),
    (bool, True),
    (None, None),
    (Any, {"a": [1, None]}),
    (Colour, Colour.RED),
    (Pet, Dog()),
    (list[Cat | Dog], [Dog(), Cat()]),
    (Point, Point(1.5, {"a"})),
    (Pair, Pair(1, "b")),
    (Options, {}),
    (Tree, Tree(children=[Tree(children=[Tree()])])),
    (RootModel[list[int]], RootModel[list[int]]([1])),
    (dict[int, bool], {1: True}),
    (dict[uuid.UUID, Colour | None], {uuid.UUID(int=1): None}),
    (tuple[float, str], (1.5, "a")),
    (frozenset[int], frozenset({1})),
    (frozenset[Frozen], frozenset({Frozen(code="a1")})),
    (Page[Cat], Page(items=[Cat()])),
    (Sequence[Cat], [Cat()]),
    (dt.datetime, dt.datetime(2026, 1, 2, 3, 4, tzinfo=dt.UTC)),
    (dt.timedelta, dt.timedelta(hours=1)),
    (decimal.Decimal, decimal.Decimal("1.10")),
    (pathlib.Path, pathlib.Path("a/b")),
    (ipaddress.IPv4Address, ipaddress.IPv4Address("127.0.0.1")),
    (AnyUrl | None, AnyUrl("https://example.test/")),
    (Base64Bytes, b"\xff\x00"),
    (PositiveInt | None, None),
]
ALIASED = Aliased(
    **{"in": 1, "deux": 2, "deep": [0, {"down": 3}], "private": "p", "card": "4111", "token": "t"}
)


@pytest.mark.parametrize(("annotation", "sent"), BOTH_WAYS, ids=str)
async def test_a_value_survives_the_round_trip_as_a_parameter_and_as_the_whole_input(annotation, sent):
    async def named(self, it: annotation) -> annotation:
        return it

    async def whole(self, it: annotation, /) -> annotation:
        return it

    assert await call(declare(named), it=sent) == sent
    assert await call(declare(whole), sent) == sent


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [*BOTH_WAYS, (list[Aliased], [ALIASED]), (OneWay, OneWay(n=1, day="2030-01-02"))],
    ids=str,
)
async def test_a_gateway_passes_a_result_on_unchanged(annotation, sent):
    cls = returning(annotation, sent)
    direct = await Toolkit(local := Service(cls, cls())).call_json("run")
    async with Toolkit(http_client(cls, create_app(local))) as gateway:
        assert await gateway.call_json("run") == direct
    await local.aclose()


async def test_a_whole_float_is_an_integer():
    async def run(self, n: list[int]) -> int:
        return n[0]

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(create_app(declare(run)()))) as http:
        for sent, status in [(3.0, 200), (3.5, 400), (True, 400), ("3", 400)]:
            assert (
                await http.post("http://localhost/api/actions/one/run", json={"n": [sent]})
            ).status_code == status


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (Aliased, ALIASED),
        (list[Aliased | None], [None, ALIASED]),
        (SecretStr, SecretStr("hunter2")),
        (SecretStr | None, SecretStr("hunter2")),
        (Secret[int], Secret[int](7)),
        (Annotated[int, Field(validation_alias="other")], 3),
        (WithJson, WithJson(data="[1]")),
    ],
    ids=str,
)
async def test_callers_send_what_decoding_expects(annotation, sent):
    seen = []

    async def run(self, it: annotation) -> None:
        seen.append(it)

    await call(declare(run), it=sent)
    assert seen == [sent]


async def test_a_patch_keeps_its_unset_fields_unset():
    class Patch(BaseModel):
        name: str | None = None
        note: str | None = None
        tags: list[str] = []

    async def run(self, patch: Patch) -> list[str]:
        return sorted(patch.model_fields_set)

    patch = Patch(note=None)
    assert await call(declare(run), patch) == ["note"]
    patch.tags.append("changed in place")
    assert await call(declare(run), patch) == ["note", "tags"]


async def test_each_call_gets_a_fresh_default():
    async def run(self, tags: list[str] = [], more: list[str] = Field(default_factory=list)) -> list[str]:
        tags.append("a")
        more.append("b")
        return tags + more

    cls = declare(run)
    assert [await call(cls), await call(cls)] == [["a", "b"], ["a", "b"]]


async def test_parameters_may_have_any_name():
    async def run(self, schema: int, json: int, model_id: int, _hidden: int, cls: int) -> int:
        return schema + json + model_id + _hidden + cls

    assert await call(declare(run), schema=1, json=1, model_id=1, _hidden=1, cls=1) == 5


async def issues(annotation, sent):
    async def run(self, it: annotation) -> None: ...

    with pytest.raises(InvalidInput) as caught:
        await call(declare(run), it=sent)
    return caught.value.to_json()["value"]["issues"]


@pytest.mark.parametrize(
    ("annotation", "sent", "path"),
    [
        (Pet, {"kind": "hunter2"}, ["it"]),
        (uuid.UUID, "hunter2", ["it"]),
        (int, "hunter2", ["it"]),
        (Colour, "hunter2", ["it"]),
        (dt.datetime, "hunter2", ["it"]),
        (AnyUrl, "hunter2", ["it"]),
        (list[int | bool], [1, "hunter2"], ["it", 1]),
        (Point | None, {"x": "hunter2", "tags": []}, ["it", "x"]),
        (Point | int, {"x": 1}, ["it", "tags"]),
        (int, "3", ["it"]),
    ],
    ids=str,
)
async def test_an_issue_gives_the_place_and_never_the_value(annotation, sent, path):
    found = await issues(annotation, sent)
    assert found[0]["path"] == path
    assert "hunter2" not in str(found) and "`h`" not in str(found)


@pytest.mark.parametrize("annotation", [float, float | None, Any, Point])
async def test_nan_is_no_argument(annotation):
    assert await issues(annotation, Point(float("nan"), set()) if annotation is Point else float("nan"))


async def test_an_authors_message_passes_as_written():
    class Order(BaseModel):
        sku: str

        @field_validator("sku")
        @classmethod
        def known(cls, sku):
            raise ValueError(f"{sku} is not in stock")

    assert await issues(Order, {"sku": "a1"}) == [{"path": ["it", "sku"], "message": "a1 is not in stock"}]


async def test_a_flood_of_issues_is_cut_short():
    found = await issues(list[int], ["x"] * 200)
    assert len(found) == 51 and found[-1]["message"] == "150 more issues are not listed"
    assert len(await issues(list[int], ["x"] * 100_000)) == 1


async def test_a_python_caller_is_told_of_an_unknown_and_of_a_missing_argument():
    async def run(self, pet: Cat) -> None: ...

    with pytest.raises(InvalidInput, match="extra: Unknown field"):
        await call(declare(run), pet=Cat(), extra=1)
    with pytest.raises(InvalidInput, match="pet: Field required"):
        await call(declare(run))


async def test_a_validator_that_crashes_is_internal():
    async def run(self, it: Annotated[int, AfterValidator(lambda _: {}["bug"])]) -> None: ...

    with pytest.raises(Internal):
        await call(declare(run), it=1)
