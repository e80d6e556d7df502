"""With the quick check, a result is refused or written exactly as pydantic's serializer and the checker do it."""

import dataclasses
import datetime as dt
import enum
import functools
import gc
import itertools
import json
import math
import random
import struct
import time
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    MISSING,
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    computed_field,
    create_model,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from actum._core.codec.output import columns
from actum._core.codec.output.codec import BadResult, OutputCodec
from tests.support.fuzz import SECONDS


class Size(enum.Enum):
    SMALL = "small"
    LARGE = 2


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Tree(BaseModel):
    below: list["Tree"]


class Sum(BaseModel):
    part: int = 1

    @computed_field
    def twice(self) -> int:
        return self.part * 2


@dataclasses.dataclass
class Box:
    size: int


@dataclasses.dataclass
class Late:
    seed: dataclasses.InitVar[int]
    size: int = 1


class Kept(BaseModel):
    @computed_field
    @functools.cached_property
    def once(self) -> float:
        return 0.5


class Text(str): ...


class Number(int): ...


class Day(dt.date): ...


class Key(UUID): ...


class Cat(BaseModel, alias_generator=to_camel):
    pet_kind: Literal["cat", "lion"] = "cat"


class Kitten(Cat):
    age_in_days: int = 3


class Dog(BaseModel, alias_generator=to_camel):
    pet_kind: Literal["dog"] = "dog"


PETS = [Cat(), Kitten(), Dog()]


ZONES = [None, dt.UTC, ZoneInfo("Europe/Oslo"), *(dt.timezone(dt.timedelta(seconds=s)) for s in (-19800, 45))]
MOMENTS = [
    dt.datetime(year, 6, 2, 3, 4, 5, micro, zone)
    for year, micro in [(20, 0), (1880, 120000), (2030, 1)]
    for zone in ZONES
]
STRINGS = ["", "a", "null", 'é"\\/\n\0\x7f\u2028🚚', "long " * 3]
#: Types that msgspec may write, each with right values.
PLAIN = [
    (str, STRINGS),
    (int, [0, -1, 2**63, -(10**30)]),
    (bool, [True, False]),
    (float, [0.0, -0.0, 0.1, 1e-5, 1.5e-7, 5e-324, 9999999999999998.0, 2.5, 3.0, 1e16]),
    (dt.date, [dt.date.min, dt.date(2030, 3, 4)]),
    (dt.datetime, MOMENTS),
    (AwareDatetime, MOMENTS[1:3]),
    (UUID, [UUID(int=0), UUID(int=2**127 + 10)]),
    (Decimal, [Decimal("1.10"), Decimal("-1E+30"), Decimal("1e-9")]),
    (Size, list(Size)),
    (Colour, list(Colour)),
    (Literal["a", "red"], ["a", "red"]),
    (Annotated[int, Field(gt=0), AfterValidator(abs)], [1, 2]),
    (Annotated[str, Field(pattern="^a", max_length=2)], ["a", "ab"]),
    (Annotated[float, Field(le=1)], [0.5, 1.0]),
    (Annotated[float, Field(ge=0, lt=1.5)], [0.0, -0.0, math.nextafter(1.5, 0)]),
    (Annotated[float, Field(gt=0, le=1e300)], [5e-324, 1e300]),
    (Annotated[int, Field(ge=-1, lt=2)], [-1, 1]),
    (Annotated[str, Field(min_length=1, max_length=3)], ["a", "🚚🚚🚚"]),
    (Annotated[int, Field(gt=0, ge=2)], [2]),
    (list[str], [["a", "b"], []]),
    (Annotated[list[float], Field(min_length=1, max_length=2)], [[0.5], [1.0, 2.0]]),
    (Literal["a", "b", "c", "d", "red"], ["a", "red"]),
    (Annotated[int, Field(gt=-(2**70), multiple_of=2)], [0, 2**70]),
    (int | str, [1, "a"]),
    (float | int | bool, [1.0, 1, True]),
    (dt.date | dt.datetime, [dt.date.min, *MOMENTS]),
    (Cat | Kitten | Dog, PETS),
    (Annotated[Cat | Dog, Field(discriminator="pet_kind")], [PETS[0], PETS[2]]),
    (Any, [None, 1, {"a": [1.5, {"b": None}]}, [1e-7, 10**30, dt.date.min, UUID(int=1)], MOMENTS]),
    (dict[str, Any], [{"a": True}, *({"a": each} for each in MOMENTS)]),
    (dict, [{"a": 1}, {1: 1}]),
    (list, [[1, "a"], [Cat()]]),
    (Box | int, [Box(1), 1]),
    (Sum, [Sum(), Sum(part=2)]),
    (Box, [Box(1)]),
]
OTHERS = [
    (Literal["a"] | str, ["a", "b"]),
    (list[int] | list[str], [[1], ["a"]]),
    (Access, [Access.READ, Access(3)]),
    (Literal[1, "a"], [1, "a"]),
    (dt.timedelta, [dt.timedelta(400, 1)]),
    (tuple[int, str], [(1, "a")]),
    (set[int], [{1}]),
    (dict[int, int], [{1: 2}]),
    (Annotated[int, PlainSerializer(str)], [1]),
    (dict[dt.datetime, int], [{each: 1} for each in MOMENTS]),
    (dict[bool | None, int], [{True: 1}, {None: 1}]),
    (Late, [Late(1)]),
    (Kept, [Kept()]),
    (Tree, [Tree(below=[Tree(below=[])])]),
]
STRANGERS = [each for _, values in PLAIN + OTHERS for each in values[:2]]
STRANGERS += [None] * 8 + [
    math.nan,
    math.inf,
    Decimal("NaN"),
    "\ud800",
    Text("a"),
    MISSING,
    b"a",
    [],
    [None],
    {},
]
STRANGERS += [-5e-324, math.nextafter(1, 2), 1e301]
STRANGERS += [2, "abcd", 1.5, 10**5000, Box(None), {None: 1}, Cat.model_construct(pet_kind="dog"), Dog()]
# msgspec would convert these.
STRANGERS += [("a",), (1,), {"a"}, frozenset([0.5]), (), "2030-03-04", str(UUID(int=1)), b"a" * 16, Number(1)]
STRANGERS += [Day(2030, 3, 4), Key(int=1), Decimal("0.5"), [Decimal(1)], [1], [0.5] * 3, [Text("a")], 2**64]
STRANGERS += [[math.nan], {"a": [1e16]}, {"a": {None: 1}}, [dt.timedelta(1)], [[Size.LARGE]]]
STRANGERS += [functools.reduce(lambda inner, _: [inner], range(300), None)]
CONFIGS = [{}] * 8 + [{"str_max_length": 20}, {"str_min_length": 1}, {"strict": True}, {"extra": "allow"}]
CONFIGS += [{"extra": "forbid"}, {"ser_json_temporal": "seconds"}, {"use_enum_values": True}]
CONFIGS += [{"alias_generator": str.upper}] * 4
SETTINGS = [{}] * 20 + [{"default": None}, {"serialization_alias": "x"}, {"exclude": True}]
SETTINGS += [{"exclude_if": lambda value: value is None}, *({"alias": each} for each in ["a", "é", '"', ""])]


class Maker:
    """Makes random types, each with a function that makes its values, wrong in any place now and then."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.risk = 0
        self.objects = []
        #: A row is left to msgspec only if most of its fields are such as these.
        self.simple = [self.slipping(*each) for each in [(str, STRINGS), (float, [0.5]), (list[int], [[1]])]]

    def slipping(self, annotation, values):
        return annotation, lambda: self.chance.choice(STRANGERS if self.slips() else values)

    def slips(self):
        return self.chance.random() < self.risk

    def shape(self, depth):
        kinds = [self.leaf] * 4 + [
            self.optional,
            self.list,
            self.dict,
            self.model,
            self.typed_dict,
            self.dataclass,
            self.reused,
            self.union,
        ]
        annotation, make = self.chance.choice(kinds if depth else [self.leaf])(depth - 1)
        return annotation, lambda: self.chance.choice(STRANGERS) if self.slips() else make()

    def leaf(self, _):
        annotation, values = self.chance.choice(PLAIN if self.chance.random() < 0.9 else OTHERS)
        near = [each for each in STRANGERS if type(each) is type(values[0])]
        return annotation, lambda: self.chance.choice(near if self.slips() else values)

    def reused(self, depth):
        return self.chance.choice(self.objects) if self.objects else self.model(depth)

    def optional(self, depth):
        annotation, make = self.shape(depth)
        return annotation | None, lambda: make() if self.chance.random() < 0.7 else None

    def union(self, depth):
        (first, make_first), (second, make_second) = self.shape(depth), self.shape(depth)
        return first | second, lambda: self.chance.choice([make_first, make_second])()

    def list(self, depth):
        annotation, make = self.shape(depth)
        limits = self.chance.choice([{}, {}, {"min_length": 1, "max_length": 2}])
        sizes = lambda: self.chance.choice([0, 3] if self.slips() else [1, 2])  # noqa: E731
        return Annotated[list[annotation], Field(**limits)], lambda: [make() for _ in range(sizes())]

    def dict(self, depth):
        annotation, make = self.shape(depth)
        return dict[str, annotation], lambda: {
            self.chance.choice([None, 1] if self.slips() else STRINGS): make()
        }

    def fields(self, depth):
        shapes = {name: self.shape(depth) for name in "abc"[: self.chance.randint(1, 3)]}
        shapes |= dict.fromkeys(self.chance.choice(["", "defgh"]), self.chance.choice(self.simple))

        def make():
            shuffled = self.chance.sample(sorted(shapes), len(shapes))
            values = {name: shapes[name][1]() for name in self.chance.choice([shapes, shuffled])}
            if self.slips():
                values.popitem()
            return values | ({"secret": 1} if self.slips() else {})

        return {name: annotation for name, (annotation, _) in shapes.items()}, make

    def typed_dict(self, depth):
        annotations, make = self.fields(depth)
        return TypedDict(
            "Row", annotations | {"note": NotRequired[str]}
        ), lambda: make() | self.chance.choice([{}, {"note": None if self.slips() else "a"}])

    def model(self, depth):
        annotations, make = self.fields(depth)
        fields = {
            name: (each, Field(**self.chance.choice(SETTINGS if name in "abc" else [{}])))
            for name, each in annotations.items()
        }
        computed, compute = self.computed(depth)
        base = type(
            "Base", (BaseModel,), computed | {"model_config": ConfigDict(**self.chance.choice(CONFIGS))}
        )
        cls = create_model("Row", __base__=base, **fields)
        others = [create_model("Child", __base__=cls, secret=(int, 1)), create_model("Row", **fields)]

        def instance():
            made = (self.chance.choice(others) if self.slips() else cls).model_construct()
            vars(made).clear()
            vars(made).update(make())
            return compute(made)

        self.objects.append((cls, instance))
        return cls, instance

    def dataclass(self, depth):
        annotations, make = self.fields(depth)
        fields = [
            (
                name,
                Annotated[each, Field(**self.chance.choice(SETTINGS if name in "abc" else [{}]))],
                dataclasses.field(kw_only=name != "b"),
            )
            for name, each in annotations.items()
        ]
        computed, compute = self.computed(depth)
        config = {"__pydantic_config__": ConfigDict(**self.chance.choice(CONFIGS))}
        cls = dataclasses.make_dataclass("Row", fields, namespace=computed | config, eq=False, repr=False)
        child = dataclasses.make_dataclass("Child", [("secret", int, 1)], bases=(cls,), eq=False, repr=False)

        def instance():
            made = object.__new__(child if self.slips() else cls)
            vars(made).update(make())
            return compute(made)

        self.objects.append((cls, instance))
        return cls, instance

    def computed(self, depth):
        """Now and then a computed field for a class, and a function that chooses its value for an instance."""
        if self.chance.random() < 0.8:
            return {}, lambda made: made
        (annotation, make), values = self.shape(min(depth, 1)), {}

        def compute(made):
            values[id(made)] = made, make()
            return made

        read = property(lambda made: values.get(id(made), (None, None))[1])
        alias = self.chance.choice([None, None, "a", "Z"])
        return {"z": computed_field(read, return_type=annotation, alias=alias, repr=False)}, compute


def outcome(codec, value):
    try:
        return codec.encode(value)
    except BadResult as error:
        return type(error.cause)


@pytest.fixture(params=["short", "long"])
def length(request, monkeypatch):
    """A long list has a loop of its own."""
    if request.param == "long":
        monkeypatch.setattr(columns, "MANY", 1)
    return request.param


def seeds(seed, count):
    if not SECONDS:
        return [f"{seed} {number}" for number in range(count)]
    end = time.monotonic() + SECONDS
    return (random.random() for _ in itertools.takewhile(lambda now: now < end, iter(time.monotonic, None)))


@pytest.mark.filterwarnings("ignore:.*skipped-discriminator")
@pytest.mark.parametrize("seed", range(4))
def test_columns_refuse_and_write_exactly_what_rows_do(seed, length):
    exactly = refused = 0
    for number in seeds(f"{seed} {length}", 60):
        maker = Maker(number)
        row, make = maker.chance.choice([maker.model, maker.model, maker.typed_dict, maker.dataclass])(2)
        by_row, by_column = OutputCodec(list[row]), OutputCodec(list[row])
        by_row._quick, quick = None, by_column._quick
        quick.worth_from = 0
        for maker.risk in [0, 0, *[0.03] * 20, *[0.2] * 8]:
            rows = [make() for _ in range(maker.chance.randint(1, 2))]
            expected = outcome(by_row, rows)
            assert outcome(by_column, rows) == expected, (number, rows)
            assert outcome(by_row, rows) == expected, "the rows are as they were"
            refused += not isinstance(expected, bytes)
            exactly += bool(quick.is_plain and quick.write(quick.sift(rows)))
    assert min(exactly, refused) > 200, "both the quickest road and refusal are well tried"


@pytest.mark.parametrize(("annotation", "values"), PLAIN, ids=lambda each: ascii(each)[:30])
def test_a_model_with_aliases_takes_the_quickest_road(annotation, values):
    class Row(BaseModel, alias_generator=to_camel):
        its_value: annotation
        left_out: int = Field(1, exclude=True)

    class Page(BaseModel):
        rows: dict[str, list[Row]]

    page, quick = Page(rows={"a": [Row(itsValue=values[0])]}), OutputCodec(Page)._quick
    assert quick.is_plain
    assert quick.write(quick.sift(page)) == page.model_dump_json(by_alias=True).encode()
    assert type(page.rows["a"][0]) is Row


def test_any_float_text_and_moment_is_written_as_pydantic_writes_it():
    class Row(BaseModel):
        number: float
        text: str
        moment: dt.datetime

    chance, codec = random.Random(1), OutputCodec(Row)
    quick = codec._quick
    characters = [chr(point) for point in [*range(0xD800), *range(0xE000, 0x10100), 0x10FFFF]]
    for index in range(0, len(characters), 3):
        anything = struct.unpack("d", chance.randbytes(8))[0]
        number = chance.choice([anything, round(chance.random(), 3) * 10 ** chance.randint(-9, 16)])
        zone = dt.timezone(dt.timedelta(minutes=chance.randint(-1439, 1439)))
        moment = dt.datetime.min + dt.timedelta(
            chance.randrange(3_650_000), 0, chance.randrange(86_400 * 10**6)
        )
        text = "".join(characters[index : index + 3])
        row = Row(number=number if abs(number) < 1e16 else 0, text=text, moment=moment.replace(tzinfo=zone))
        assert quick.write(quick.sift(row)) == row.model_dump_json().encode()


def test_a_type_of_any_depth_with_any_keys_is_checked():
    annotation, right, wrong = TypedDict("Row", {"a'\"\n{}": int}), {"a'\"\n{}": 1}, {"a'\"\n{}": None}
    for _ in range(30):
        annotation, right, wrong = list[annotation], [right], [wrong]
    codec = OutputCodec(annotation)
    assert codec.decode(codec.encode(right)) == right
    with pytest.raises(BadResult):
        codec.encode(wrong)


def test_a_long_list_is_checked_to_its_last_row():
    class Row(BaseModel):
        name: Annotated[str, Field(max_length=3)] = "a"
        count: int = 1
        share: float = 0.5

    codec, rows = OutputCodec(list[Row]), [Row() for _ in range(1000)]
    assert codec._quick.write(codec._quick.sift(rows)) == b"[%s]" % b",".join(
        [Row().model_dump_json().encode()] * 1000
    )
    for index in 0, 127, 128, 999:
        with pytest.raises(BadResult):
            codec.encode([*rows[:index], Row.model_construct(name="long"), *rows[index + 1 :]])


def test_text_that_is_also_a_dataclass_is_written_as_text():
    @dataclasses.dataclass
    class Name(str):
        text: str

    codec = OutputCodec(list[TypedDict("Row", {"a": str, "b": str, "c": str})])
    encoded = codec.encode([{"a": Name("a"), "b": "", "c": ""}] * 1000)
    del Name
    gc.collect()  # While the class lives, msgspec writes no long list.
    assert encoded.startswith(b'[{"a":"a",')


@pytest.mark.parametrize(("annotation", "values"), PLAIN + OTHERS, ids=lambda each: ascii(each)[:30])
def test_each_kind_of_field_takes_each_value_as_it_does_without_the_quick_check(annotation, values, length):
    others = dict.fromkeys("abcd", 1)
    row = TypedDict("Row", {"it": annotation} | dict.fromkeys(others, int))
    by_row, by_column = OutputCodec(list[row]), OutputCodec(list[row])
    by_row._quick, by_column._quick.worth_from = None, 0
    for value in values + STRANGERS:
        rows = [{"it": value} | others]
        assert outcome(by_column, rows) == outcome(by_row, rows)


LENGTHS = [1, 20, 255, 256, 300]


def both_ways(annotation, make):
    """The one outcome of the quick way and the slow way, each of which gets a value of its own."""
    slow, quick = OutputCodec(annotation), OutputCodec(annotation)
    slow._quick, quick._quick.worth_from = None, 0
    expected = outcome(slow, make())
    assert outcome(quick, make()) == expected
    return json.loads(expected) if isinstance(expected, bytes) else BadResult


class Part(BaseModel):
    a: int = 1
    b: int = 1
    c: int = 1
    sizes: list[int] = [2, 1]

    @functools.cached_property
    def cost(self):
        return 7


@pytest.mark.parametrize("count", LENGTHS)
def test_what_a_computed_field_does_to_earlier_fields_is_not_sent(count):
    class Order(BaseModel):
        parts: list[Part]
        notes: dict[str, Any]
        counts: dict[str, int] = {}

        @computed_field
        def total(self) -> int:
            self.parts[0].sizes.sort()
            self.notes["seen"].append(math.nan)
            self.notes["late"], self.counts["late"] = Box(1), 1
            return sum(part.cost for part in self.parts)

    sent = both_ways(Order, lambda: Order(parts=[Part() for _ in range(count)], notes={"seen": []}))
    parts = [Part().model_dump()] * count
    assert sent == {"parts": parts, "notes": {"seen": []}, "counts": {}, "total": 7 * count}


def test_what_another_thread_caches_between_the_check_and_the_writing_is_not_sent():
    quick, part = OutputCodec(Part)._quick, Part()
    sifted = quick.sift(part)
    assert part.cost
    assert json.loads(quick.write(sifted)) == Part().model_dump()


def member(base, content, value):
    """Of an enum whose `__new__` gives it a value that differs from what it is as a `base`."""

    class Odd(base, enum.Enum):
        def __new__(cls, _):
            made = base.__new__(cls, content)
            made._value_ = value
            return made

        ONLY = 1

    return Odd.ONLY


@pytest.mark.parametrize(
    ("base", "content", "value"), [(str, "", "a"), (str, "Label", "a"), (int, 0, 7), (tuple, [1], "a")]
)
def test_an_enum_is_written_as_its_value_whatever_else_it_is(base, content, value):
    odd = member(base, content, value)
    assert both_ways(list[type(odd)], lambda: [odd]) == [value]


@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize("other", [1, dt.timedelta(1)], ids=["plain", "not plain"])
@pytest.mark.parametrize(
    ("annotation", "value", "sent"),
    [
        (Literal["a"], member(str, "a", "z"), "a"),
        (Literal["a", "z"] | None, member(str, "a", "z"), "a"),
        (list[Literal["a"]], [member(str, "a", 5)], ["a"]),
        (Literal["red"], Colour.RED, "red"),
        (Literal[1], member(int, 1, 7), 1),
        (Literal[1], Decimal(1), 1),
        (Literal[1], True, BadResult),
        (Literal[True], 1, BadResult),
    ],
    ids=range(8),
)
def test_what_only_equals_a_literal_is_written_as_that_literal(annotation, value, sent, other, count):
    row = TypedDict("Row", {"it": annotation, "other": type(other)} | dict.fromkeys("abcd", int))
    found = both_ways(list[row], lambda: [{"it": value, "other": other} | dict.fromkeys("abcd", 1)] * count)
    assert (found if found is BadResult else found[-1]["it"]) == sent
