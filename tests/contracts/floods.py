"""Bodies of one size, valid and not. As a program: the memory that one of them takes to decode, in KiB."""

import asyncio
import dataclasses
import enum
import resource
import sys
from collections import deque
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import httpx2
from pydantic import BaseModel, BeforeValidator, Field, create_model
from typing_extensions import TypeAliasType

from actum import InvalidInput, TransportError
from actum.client import connect
from actum.toolkit import Toolkit
from tests.support.actions import declare

NAMES = ["id", *"abcdefghi"]
Row = create_model("Row", **dict.fromkeys(NAMES, int))
Record = dataclasses.make_dataclass("Record", [(name, int) for name in NAMES])
ROW = "{" + ",".join(f'"{name}":1' for name in NAMES) + "}"


class Closed(Row, extra="forbid"):
    pass


class Tree(BaseModel):
    owner: Row
    below: list["Tree"] = []


class Loose(Row, extra="ignore"):
    pass


class OwnInit(BaseModel):
    rows: list[Row] = []
    named: dict[str, Row] = {}

    def __init__(self, **fields):
        super().__init__(**fields)


class Colour(enum.Enum):
    RED = 1


class Cond(BaseModel):
    op: Literal["eq"]
    values: list[int] = []


class And(BaseModel):
    op: Literal["and"] = "and"
    args: list["And | Or | Cond"]


class Or(BaseModel):
    op: Literal["or"] = "or"
    args: list["And | Or | Cond"]


And.model_rebuild()
Data = TypeAliasType("Data", str | int | float | dict[str, "Data"] | list["Data"] | None)
Named = NamedTuple("Named", [("bulk", list[int]), *((name, int) for name in NAMES)])


def lacking(kind, value="1"):
    """Bulk in an object whose other fields, all of this type, are there or not."""
    model = create_model("Lacking", bulk=list[int], **dict.fromkeys(NAMES, (kind, Field())))
    rest = "".join(f',"{name}":{value}' for name in NAMES)
    return alike(list[model], lambda more, size: f'[{{"bulk":{array("1", size)}{more}}}]', rest, "")


def short(annotation):
    return alike(annotation, lambda more, size: f"[{array('1', size)}{more}]", ",1" * len(NAMES), "")


def nested(leaf, size):
    return '{"op":"or","args":[' * 6 + array(leaf, size)[1:-1] + "]}" * 6


def array(item, size):
    return "[" + ",".join([item] * (size // (len(item) + 1))) + "]"


def keyed(item, size):
    return "{" + ",".join(f'"{n:06}":{item}' for n in range(size // (len(item) + 10))) + "}"


def alike(annotation, build, good=ROW, bad='{"id":1}'):
    return annotation, lambda size: build(good, size), lambda size: build(bad, size)


def rows(size):
    return array(ROW, size)


def tree(owner, size):
    return f'{{{owner}"below":[' * 10 + array(f'{{"owner":{ROW}}}', size)[1:-1] + "]}" * 10


#: A type, and what makes its valid and its invalid JSON of about a given size.
FLOODS = {
    "rows": alike(list[Row], array),
    "dataclasses": alike(tuple[Record, ...], array),
    "set": alike(set[int], array, "1", '""'),
    "deque": alike(deque[int], array, "1", '""'),
    "map": alike(dict[str, Row], keyed),
    "nested": alike(list[list[Row]], lambda item, size: array(array(item, 2000), size)),
    "union of rows": alike(list[Row | Record | int], array),
    "union of lists": alike(list[Row] | list[Record] | str | int | None, array),
    "last row": (list[Row], rows, lambda size: rows(size)[:-1] + ",{}]"),
    "unknown keys": (list[Closed], rows, lambda size: f"[{keyed('1', size)}]"),
    "nested arrays under an unknown key": (
        list[Row],
        rows,
        lambda size: f'[{{"x":{array("[" * 100 + "]" * 100, size)}}}]',
    ),
    "long key": (dict[str, Closed], lambda size: keyed(ROW, size), lambda size: f'{{"{"k" * size}":{{}}}}'),
    "unknown key in each row": (
        list[Row],
        lambda size: array(ROW, size),
        lambda size: array(f'{ROW[:-1]},"x":1}}', size),
    ),
    "missing enums": lacking(Colour),
    "missing unions": lacking(int | str),
    "missing anything": lacking(Any),
    "missing validated": lacking(Annotated[int, BeforeValidator(lambda value: value)]),
    "missing models": lacking(Row, ROW),
    "short tuple": short(tuple[list[int], *[int] * len(NAMES)]),
    "short named tuple": short(Named),
    "own init": alike(OwnInit, lambda item, size: f'{{"rows":{array(item, size)}}}'),
    "own init under a long key": (
        dict[str, OwnInit],
        lambda size: f'{{"a":{{"named":{keyed(ROW, size)}}}}}',
        lambda size: (
            f'{{"{"k" * (size // 3)}":{{"named":{{"{"k" * (size // 3)}":{keyed("1", size // 3)}}}}}}}'
        ),
    ),
    "own init with unknown keys": (
        dict[str, OwnInit],
        lambda size: f'{{"a":{{"named":{keyed(ROW, size)}}}}}',
        lambda size: f'{{"{"k" * (size // 8)}":{keyed("1", size * 7 // 8)}}}',
    ),
    "filter": alike(And | Or | Cond, nested, '{"op":"eq"}', '{"op":"no"}'),
    "alias": alike(Data, lambda last, size: f"[[{array('1', size)},{last}]]", "1", "1e999"),
    "tree under a long key": (
        dict[str, Tree],
        lambda size: keyed(f'{{"owner":{ROW}}}', size),
        lambda size: f'{{"{"k" * size}":' + '{"owner":{},"below":[' * 60 + "]}" * 60 + "}",
    ),
    "ignored bulk": alike(Loose, lambda row, size: f'{row[:-1]},"x":{array("1", size)}}}'),
    "tree": alike(Tree, tree, f'"owner":{ROW},', ""),
}


def peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


async def main(name, kind, size):
    annotation, valid, invalid = FLOODS[name]
    body = (valid if kind.startswith("valid") else invalid)(int(size)).encode()

    async def take(self, it: annotation) -> None: ...

    async def give(self) -> annotation: ...

    if kind.endswith("answer"):
        headers = {"content-type": "application/json"}
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body, headers=headers))
        service = connect(declare(give), "http://localhost", client=httpx2.AsyncClient(transport=transport))
        arguments = None
    else:
        service, arguments = declare(take)(), b'{"it":%b}' % body
    async with Toolkit(service) as toolkit:
        Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of making the body.
        before = peak()
        try:
            await toolkit.call("run", arguments)
            outcome = "valid"
        except (InvalidInput, TransportError):
            outcome = "invalid"
        print(outcome, peak() - before)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (1024**3,) * 2)
    asyncio.run(main(*sys.argv[1:]))
