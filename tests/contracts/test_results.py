import dataclasses
import datetime as dt
import functools
import math
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    IPvAnyAddress,
    PlainSerializer,
    PositiveInt,
    Secret,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
)
from typing_extensions import TypedDict

from actum import Audio, Content, Image, Internal, Text
from actum._core.codec.output.codec import OutputCodec
from tests.support.actions import call, returning


class Receipt(BaseModel):
    total: int
    note: str | None = None


class Line(BaseModel):
    qty: PositiveInt = 1
    state: Literal["open", "paid"] = "open"


class Reading(BaseModel):
    level: float | None
    extra: dict[str, Any] = {}


class Constants(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")
    level: float


class Ratio(BaseModel):
    @computed_field
    def ratio(self) -> float:
        return math.nan


class Row(TypedDict):
    id: int
    label: NotRequired[str | None]


@dataclasses.dataclass
class Box:
    size: PositiveInt


@dataclasses.dataclass
class Unfinished:
    size: int = dataclasses.field(init=False)

    def __repr__(self):
        return "unfinished"


def computing(annotation, value):
    """A model's class, and an instance whose computed field has this value."""

    class Computing(BaseModel):
        @computed_field(repr=False)
        def it(self) -> annotation:
            return value() if callable(value) else value

    return Computing, Computing()


def altered(model, **fields):
    vars(model).update(fields)
    return model


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        (float, math.nan),
        (float | None, math.inf),
        (list[dict[str, float]], [{"a": -math.inf}]),
        (Any, {"deep": [math.nan]}),
        (dict, {"deep": [math.nan]}),
        (list, [math.nan]),
        (Any, Reading(level=math.nan)),
        (Reading, Reading(level=math.nan)),
        (Reading, Reading(level=1, extra={"x": math.inf})),
        (Constants, Constants(level=math.nan)),
        (Ratio, Ratio()),
        computing(int, None),
        computing(PositiveInt, -1),
        computing(Literal["open"], "hunter2"),
        computing(Secret[str], "hunter2"),
        computing(list[Line], [altered(Line(), state="hunter2")]),
        computing(*computing(str, None)),
        computing(list[PositiveInt], (-1,)),
        (Annotated[int, PlainSerializer(lambda _: math.nan)], 1),
        (Receipt, {"x": 1}),
        (Receipt, {"total": "1"}),
        (Receipt, None),
        (Receipt, Line()),
        (list[Line], [Receipt(total=1, note="")]),
        (Receipt, Receipt.model_construct(note="")),
        (Receipt, altered(Receipt(total=1), total="hunter2")),
        (Receipt, altered(Receipt(total=1), total=None)),
        (Receipt, Receipt.model_construct()),
        (list[Line], [altered(Line(), qty=-1)]),
        (Sequence[Line], [altered(Line(), qty=-1)]),
        (Line, altered(Line(), state="hunter2")),
        (Box, Box(-1)),
        (Unfinished, Unfinished()),
        (Annotated[Unfinished, PlainSerializer(repr)], Unfinished()),
        (list[Annotated[Unfinished, PlainSerializer(repr)]], [Unfinished()] * 300),
        (Row, {"label": "hunter2"}),
        (str, None),
        (str, 5),
        (str, "\ud800"),
        (int, "5"),
        (int, 1.5),
        (None, "hunter2"),
        (list[str], "hunter2"),
        (tuple[int, int], (1,)),
        (dt.date, "hunter2"),
        (HttpUrl, "ftp://a.test/?key=hunter2"),
        (IPv4Address, "hunter2"),
        (IPvAnyAddress, "hunter2"),
        (Path, ["hunter2"]),
        (Any, object()),
        (Secret[str], "hunter2"),
        (list[Secret[str] | None], ["hunter2"]),
        (SecretStr, "hunter2"),
        (SecretStr, None),
    ],
    ids=lambda each: ascii(each).partition(" at 0x")[0][:40],
)
async def test_a_result_that_breaks_its_type_is_internal_and_its_value_is_not_logged(
    annotation, result, caplog
):
    with pytest.raises(Internal) as caught:
        await call(returning(annotation, result))
    assert caught.value.ref in caplog.text and "breaks its declared type" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("annotation", "value", "sent"),
    [
        (int | None, None, b"null"),
        (list[PositiveInt], (1,), b"[1]"),
        (list[int] | Iterable[int], lambda: iter([1]), b"[1]"),
        (tuple[Box, Box], (Box(1), Box(2)), b'[{"size":1},{"size":2}]'),
        (*computing(dt.timedelta, dt.timedelta(1)), b'{"it":"P1D"}'),
    ],
    ids=range(5),
)
def test_a_computed_value_that_fits_is_sent(annotation, value, sent):
    cls, instance = computing(annotation, value)
    assert OutputCodec(cls | int).encode(instance) == b'{"it":%s}' % sent


def test_a_computed_field_keeps_its_serializer_and_its_models_settings():
    class Span(BaseModel, ser_json_temporal="seconds"):
        unit: str = "m"

        @computed_field
        def lasts(self) -> dt.timedelta:
            return dt.timedelta(seconds=2)

        @computed_field(alias="far")
        def length(self) -> int:
            return 3

        @field_serializer("length")
        def with_unit(self, length, info) -> str:
            return f"{info.field_name} {length} {self.unit}"

    assert OutputCodec(Span).encode(Span()) == b'{"unit":"m","lasts":2.0,"far":"length 3 m"}'


async def test_a_secret_is_sent_as_stars():
    found = await call(returning(tuple[Secret[str], SecretStr], (Secret("hunter2"), SecretStr("hunter2"))))
    assert [each.get_secret_value() for each in found] == ["*" * 10] * 2


async def test_null_and_the_word_nan_are_fine_where_they_belong():
    result = Reading(level=None, extra={"word": "NaN", "none": None})
    assert await call(returning(Reading, result)) == result


@pytest.mark.parametrize("annotation", [IPv4Address, IPvAnyAddress, IPv4Address | None])
@pytest.mark.parametrize("result", [IPv4Address("192.0.2.1"), "192.0.2.1"])
async def test_an_address_passes_its_check_parsed_or_as_text(annotation, result):
    assert await call(returning(annotation, result)) == IPv4Address("192.0.2.1")


async def test_only_the_declared_fields_of_a_subclass_go_out():
    class Secretive(Receipt):
        password: str

    for annotation in (Receipt, Receipt | None, Receipt | Line):
        assert await call(returning(annotation, Secretive(total=1, password="x"))) == Receipt(total=1)
    assert await call(returning(Sequence[Receipt], [Secretive(total=1, password="x")])) == [Receipt(total=1)]


async def test_a_typed_dict_key_that_was_left_out_stays_absent():
    assert await call(returning(Row, {"id": 1})) == {"id": 1}


async def test_a_caller_decodes_aliases_and_computed_fields():
    class User(BaseModel):
        model_config = ConfigDict(extra="forbid", strict=True)
        name: str = Field(validation_alias="given", serialization_alias="shown")
        born: dt.date
        password: str = Field(exclude=True)

        @computed_field
        @functools.cached_property
        def initial(self) -> str:
            return self.name[0]

    user = await call(returning(User | None, User(given="Ada", born=dt.date(1815, 12, 10), password="x")))
    assert (user.name, user.born.year, user.initial, hasattr(user, "password")) == ("Ada", 1815, "A", False)


async def test_checking_a_result_does_not_run_its_validators_again():
    runs = []

    class Tags(BaseModel):
        tags: list[str] = Field(min_length=1)

        @field_validator("tags", mode="before")
        @classmethod
        def note(cls, given):
            runs.append(given)
            return given

    await call(returning(Tags, Tags(tags=["a"])))
    assert len(runs) == 2  # Once as it was built, and once as the caller decoded it.


async def test_media_survives_the_round_trip():
    blocks = [
        Text(text="a"),
        Image(data=b"\xfb\xff\xfe", mime_type="image/png"),
        Audio(data=b"", mime_type="audio/wav"),
    ]
    assert await call(returning(list[Content], blocks)) == blocks
    assert blocks[1].model_dump(mode="json")["data"] == "+//+"
