"""`File`: bytes with a name, which are on disk and are never read into memory whole."""

import copy
import hashlib
import io
import os
import shutil
import stat
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, cast

from pydantic_core import core_schema

from actum._core.action.declared_errors import ContractError
from actum._core.files.labels import clean_media_type, clean_name, suffix_of
from actum._core.files.space import Stored, stored_at
from actum._os.files import replacing

#: True while the parameters that may be files are compiled. Anywhere else, a `File` in a type is refused.
may_declare: ContextVar[bool] = ContextVar("actum.may_declare_files", default=False)
#: The files that travel beside the JSON that is being decoded.
beside: "ContextVar[tuple[File, ...]]" = ContextVar("actum.files_beside", default=())
#: The files that the running call closes when it ends.
closed_with_call: "ContextVar[list[File] | None]" = ContextVar("actum.call_files", default=None)

if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # Before Python 3.12, `Path` itself can't have a subclass.


class _TemporaryPath(_SystemPath):
    """Keeps its `File` alive, so that `(await client.report()).path` still names a file on the next line."""

    file: "File"


class File:
    """A file, as an action's parameter or as its whole result. Make one with `from_path` or `from_bytes`.

    ```python
    texts = Actions("texts")

    @texts.action(max_file="1MB")
    def shout(file: File) -> File:
        "Put a text in capitals."
        with file.open() as text:
            return File.from_bytes(text.read().upper(), name=file.name)

    async with Service(texts) as client:
        loud = await client.shout(file=File.from_bytes(b"hello", name="a.txt"))
        assert (loud.media_type, loud.path.read_bytes()) == ("text/plain", b"HELLO")
    ```

    Attributes:
        name: A label with no folder in it. The sender chose it.
        media_type: Such as "application/pdf". The sender chose it too, so it proves nothing.
    """

    def __init__(self, content: Path | Stored | bytes, name: str, media_type: str | None = None) -> None:
        self.name = clean_name(name)
        self.media_type = clean_media_type(media_type, self.name)
        #: None once it is closed.
        self._content: Path | Stored | bytes | None = content
        self._size = len(content) if isinstance(content, bytes) else None
        self._sha256: str | None = None

    @classmethod
    def from_path(
        cls, path: str | os.PathLike[str], *, name: str | None = None, media_type: str | None = None
    ) -> Self:
        """A file that is on disk already. Actum never changes or removes it. Raises `OSError`.

        Args:
            path: Where it is.
            name: What to call it; its own name by default.
            media_type: Guessed from the name by default.
        """
        path = Path(path).absolute()
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError(f"{str(path)!r} is not a regular file.")
        return cls(stored_at(path) or path, name or path.name, media_type)

    @classmethod
    def from_bytes(cls, data: bytes, *, name: str = "file", media_type: str | None = None) -> Self:
        """A small file that is in memory. Its media type is guessed from `name` by default."""
        return cls(data if isinstance(data, bytes) else bytes(memoryview(data)), name, media_type)

    @classmethod
    def temporary(cls, name: str, *, media_type: str | None = None) -> Self:
        """An empty file, for a handler to write at its `path` and return. It is removed once it has been sent."""
        stored = Stored(suffix_of(clean_name(name)))
        stored.create().close()
        file = cls(stored, name, media_type)
        if (files := closed_with_call.get()) is not None:
            files.append(file)
        return file

    @property
    def size(self) -> int:
        """In bytes."""
        return self.path.stat().st_size if self._size is None else self._size

    @property
    def path(self) -> Path:
        """Where to read it. Don't change or move what is there: it may be the caller's own file."""
        content = self._open_content()
        if isinstance(content, bytes):
            stored = Stored(suffix_of(self.name))
            with stored.create() as target:
                target.write(content)
            stored.count(len(content))
            content = self._content = stored
        if isinstance(content, Path):
            return content
        path = _TemporaryPath(content.path)
        path.file = self
        return path

    def open(self) -> BinaryIO:
        """Open it for reading, from its start."""
        content = self._open_content()
        return io.BytesIO(content) if isinstance(content, bytes) else self.path.open("rb")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Copy it to `path`, replacing what is there. If that fails, no half file is left.

        Except on Linux, a process that is killed meanwhile leaves a hidden `.tmp` file beside `path`.
        """
        with writing(Path(path)) as target, self.open() as source:
            shutil.copyfileobj(source, target, 1 << 20)

    def sha256(self) -> str:
        """The hash of its bytes, in hex. It reads the whole file."""
        if self._sha256 is not None:
            return self._sha256
        with self.open() as source:
            digest = hashlib.file_digest(cast(io.BufferedIOBase, source), "sha256").hexdigest()
        if self._size is not None:  # Otherwise its owner may still be writing it.
            self._sha256 = digest
        return digest

    def share(self) -> Self:
        """Another `File` for the same finished bytes. A temporary file stays until both are closed or dropped."""
        other = copy.copy(self)
        if isinstance(content := self._open_content(), Path):  # Its owner may have changed it since.
            vars(other).update(_size=content.stat().st_size, _sha256=None)
        else:
            vars(other).update(_size=self.size)
        return other

    def close(self) -> None:
        """Remove it now if it is temporary, rather than when this object is dropped."""
        if not isinstance(self._content, Path):
            self._content = None

    def __repr__(self) -> str:
        return f"<File {self.name!r}, {self.media_type}>"

    def _open_content(self) -> Path | Stored | bytes:
        if self._content is None:
            raise ValueError(f"{self!r} is closed. A call's files go when it ends: keep one with save().")
        return self._content

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        if not may_declare.get():
            raise ContractError(
                "a File can't be inside another type. Make it a named parameter (File, File | None "
                "or list[File]), or the whole result"
            )
        return core_schema.no_info_plain_validator_function(
            _referred_to, serialization=core_schema.plain_serializer_function_ser_schema(_written)
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The file's name."},
                "media_type": {"type": "string"},
                "data": {
                    "type": "string",
                    "contentEncoding": "base64",
                    "description": "Its bytes, in base64.",
                },
            },
            "required": ["name", "data"],
            "additionalProperties": False,
        }


def count_if_temporary(file: File) -> bool:
    """Count it towards the space for files, unless it is its owner's to keep. Bytes count once they are on disk."""
    if isinstance(file._content, Stored):
        file._content.count(file.size)
    return not isinstance(file._content, Path)


def writing(path: Path) -> AbstractContextManager[BinaryIO]:
    """Replaces a file whole or not at all. A device or a pipe, such as /dev/null, is only written to."""
    return path.open("wb") if path.exists() and not path.is_file() else replacing(path)


def _written(value: Any) -> Any:
    """A caller has put references in its files' places already. Only a decoded input still has a `File`."""
    return {"name": value.name} if isinstance(value, File) else value


def _referred_to(reference: Any) -> File:
    files = beside.get()
    match reference:
        case {"file": int(index)} if 0 <= index < len(files):
            return files[index]
    raise ValueError("Input should be a file")
