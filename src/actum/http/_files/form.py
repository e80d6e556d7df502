"""Reading `multipart/form-data` into an action's input, with each file written to disk as it arrives.

A form has a part for each key of the input, or for each item of a list. A part for a `File` has a file name.
Any other part is text, as in a query, or JSON if its `Content-Type` says so or text can't stand for its value.
A form with no file may also come URL-encoded, as many HTTP libraries then send it. Each of its pairs is a part.
"""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote_to_bytes

from msgspec import Raw
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.types import Receive

from actum import Cancelled, TooLarge, UnsupportedMediaType
from actum._core.action.spec import ActionSpec
from actum._core.files.incoming import Uploads
from actum._core.files.references import check_size
from actum._core.schema.text import text_fields
from actum._os.tasks import outlast
from actum.http._budget import Arriving, keep
from actum.http._routes.parameters import Values, encode, invalid, one_value, repeated
from actum.http._wire import JSON, PIECE, Headers, crowded_out, media_type_of, read_body, too_slow

MAX_PARTS = 10_000
_TOO_MANY_PARTS = f"A form has at most {MAX_PARTS:,} parts. Send a long list as one part, in JSON."
_USE_MULTIPART = "Send the files and the other parameters as multipart/form-data."
_URL_ENCODED = b"application/x-www-form-urlencoded"
#: How browsers write the characters that a header can't hold.
_ESCAPES = {"%22": '"', "%0D": "\r", "%0A": "\n"}

# glibc gives spare memory back to the system once it has twice the largest block that was ever freed. If that
# block was a chunk of an upload, each chunk is given back and asked for again, which doubles an upload's cost.
# So free one larger block now. Its pages are never touched. (`mallopt` would fix the limits for the
# whole process, and stop glibc from adjusting them.)
bytes(8 * PIECE)


@dataclass
class _FormPart:
    key: str
    filename: str | None
    media_type: str | None
    is_file: bool
    #: Where its bytes are in the form's text, unless it is a file.
    start: int
    end: int = 0
    #: For a file: whether it has been begun on disk, and then what the input has in its place.
    is_begun: bool = False
    reference: dict[str, int] | None = None

    @property
    def is_json(self) -> bool:
        return parse_options_header(self.media_type)[0] == JSON[1]


class Form:
    """One request's form. `max_body` bounds all of it that is not a file's content."""

    def __init__(self, action: ActionSpec, uploads: Uploads, max_body: int) -> None:
        self._action, self._uploads, self._max_body = action, uploads, max_body
        self._fields = text_fields(action.input.schema)
        self._parts: list[_FormPart] = []
        #: The headers of the part that is beginning, and the one of them that is being read.
        self._headers: Headers = {}
        self._name = self._value = b""
        self._file_bytes = 0
        #: What the chunk that was just parsed needs done on disk.
        self._disk_work: list[Callable[[], None]] = []
        self._is_complete = False
        self._deadline = asyncio.timeout(None)
        #: The bytes of every part that is no file. They share the memory that other bodies do.
        self._text = Arriving(self._deadline, max_body)

    async def read(self, receive: Receive, headers: Headers, timeout: float | None) -> Values:
        """The input's values. A large file may take any time, so `timeout` is for each `PIECE` of the form."""
        declared, required = (
            media_type_of(headers[b"content-type"]),
            self._action.input.schema.get("required", ()),
        )
        if declared == _URL_ENCODED and self._action.files.keys().isdisjoint(required):
            return self._url_encoded(await read_body(receive, headers, self._max_body, timeout))
        if declared != b"multipart/form-data":
            raise UnsupportedMediaType(_USE_MULTIPART)
        self._check_sizes(headers)
        try:
            async with self._deadline:
                await self._parse(receive, self._parser(headers[b"content-type"]), timeout)
            if self._text.is_dropped or not keep(len(self._text.data), self._max_body):
                raise crowded_out()
            return self._values(self._text.data)
        except TimeoutError:
            raise (crowded_out() if self._text.is_dropped else too_slow(timeout)) from None
        except FormParserError as error:
            raise invalid(f"The form is malformed: {error}") from None
        finally:
            self._text.release()

    def _url_encoded(self, body: bytes) -> Values:
        if body.count(b"&") >= MAX_PARTS:
            raise TooLarge(_TOO_MANY_PARTS)
        texts = []
        for pair in filter(None, body.replace(b"+", b" ").split(b"&")):
            name, _, value = pair.partition(b"=")
            if (key := unquote_to_bytes(name).decode(errors="replace")) not in self._fields:
                raise invalid("Unknown field", key)
            if key in self._action.files and value:
                raise UnsupportedMediaType(_USE_MULTIPART)
            start = self._parts[-1].end if self._parts else 0
            texts.append(unquote_to_bytes(value))
            self._parts.append(_FormPart(key, None, None, False, start, start + len(texts[-1])))
        return self._values(b"".join(texts))

    def _check_sizes(self, headers: Headers) -> None:
        """Refuse at once what the headers say is too large. What then arrives is counted all the same."""
        action, declared = self._action, headers.get(b"content-length", b"")
        if (largest := headers.get(b"actum-largest-file", b"")).isdigit():
            check_size(action, int(largest[:30]))
        most = len(action.files) * action.max_file + self._max_body
        if declared.isdigit() and not any(action.files.values()) and int(declared[:30]) > most:
            raise TooLarge(
                f"The body is too large: the max_file of {action.id} is {action.max_file:,} bytes."
            )

    def _parser(self, content_type: bytes) -> MultipartParser:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise invalid("Content-Type has no boundary. Let your HTTP library set that header for a form")
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._on_data,
                "on_part_end": self._end_part,
                "on_end": self._on_end,
            },
        )

    async def _parse(self, receive: Receive, parser: MultipartParser, timeout: float | None) -> None:
        received = renew_at = 0
        more = True
        while more and not self._text.is_dropped:
            if timeout is not None and received >= renew_at and not self._deadline.expired():
                self._deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                renew_at = received + PIECE
            message = await receive()
            if message["type"] != "http.request":
                raise Cancelled("The caller went away.")
            chunk, more = message.get("body", b""), message.get("more_body", False)
            received += len(chunk)
            parser.write(chunk)
            del message, chunk  # They would be held, uncounted, for as long as the sender stalls.
            if self._disk_work:  # A busy disk can make a write wait, and other requests must not.
                await outlast(asyncio.get_running_loop().run_in_executor(None, self._do_disk_work))
            if received - self._file_bytes > self._max_body:
                raise TooLarge(
                    f"Besides its files, the form is over {self._max_body} bytes. "
                    "Send less, or raise the server's max_body."
                )
        if not more and not self._is_complete:
            raise invalid("The form ends before its closing boundary. Send all of it")

    def _do_disk_work(self) -> None:
        steps, self._disk_work = self._disk_work, []
        for step in steps:
            step()

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header_end(self) -> None:
        self._headers[self._name.lower()] = self._value.strip()
        self._name = self._value = b""

    def _begin_part(self) -> None:
        headers, self._headers = self._headers, {}
        if len(self._parts) >= MAX_PARTS:
            raise TooLarge(_TOO_MANY_PARTS)
        options = parse_options_header(headers.get(b"content-disposition"))[1]
        if b"name" not in options:
            raise invalid('A part has no name. Give it Content-Disposition: form-data; name="..."')
        if (key := _unescaped(options[b"name"])) not in self._fields:
            raise invalid("Unknown field", key)
        if headers.get(b"content-transfer-encoding", b"binary").lower() not in (b"binary", b"8bit", b"7bit"):
            raise invalid("The part has a Content-Transfer-Encoding. Send its bytes as they are", key)
        filename = _unescaped(options[b"filename"]) if b"filename" in options else None
        media_type = headers[b"content-type"].decode("latin-1") if b"content-type" in headers else None
        is_file = key in self._action.files and filename is not None
        self._parts.append(_FormPart(key, filename, media_type, is_file, start=len(self._text.data)))
        # For a file input that was left empty, a browser sends a part with no file name and no bytes.
        if is_file and filename:
            self._begin_file()

    def _begin_file(self) -> None:
        part = self._parts[-1]
        self._disk_work.append(partial(self._uploads.begin, part.filename or "", part.media_type))
        part.is_begun = True

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        part = self._parts[-1]
        if not part.is_file:
            self._text.add(data[start:end])
        elif end > start:
            if not part.is_begun:
                self._begin_file()
            self._file_bytes += end - start
            self._disk_work.append(partial(self._uploads.write, memoryview(data)[start:end]))

    def _end_part(self) -> None:
        part = self._parts[-1]
        part.end = len(self._text.data)
        if part.is_begun:
            self._disk_work.append(partial(self._end_file, part))

    def _end_file(self, part: _FormPart) -> None:
        part.reference = self._uploads.end()

    def _on_end(self) -> None:
        self._is_complete = True

    def _values(self, text: bytes | bytearray) -> Values:
        by_key: dict[str, list[object]] = {}
        for part in self._parts:
            if (value := part.reference or self._value_of(part, text)) is not None:
                by_key.setdefault(part.key, []).append(value)
        in_json = {part.key for part in self._parts if part.is_json}
        values: Values = {}
        for key, items in by_key.items():
            if items == [""] and not self._fields[key].may_be_blank:
                continue  # A browser sends an input that was left blank.
            # A part in JSON may hold all of a list.
            is_json = len(items) == 1 and isinstance(items[0], Raw)
            is_whole = is_json and encode(items[0]).startswith((b"[", b"null"))
            is_single = is_json and key in in_json and self._fields[key].may_be_single
            if self._fields[key].is_list and not is_whole and not is_single:
                values[key] = items
            elif len(items) > 1:
                raise repeated(key)
            else:
                values[key] = items[0]
        return values

    def _value_of(self, part: _FormPart, text: bytes | bytearray) -> object:
        """None for a file that was left out."""
        data, field = bytes(text[part.start : part.end]), self._fields[part.key]
        if part.key in self._action.files and not data:
            return None
        stripped = data.removeprefix(BOM_UTF8).strip()
        if part.is_json or (not field.is_plain and stripped.startswith((b"{", b"["))):
            return one_value(stripped, part.key)
        if part.key in self._action.files:
            raise invalid(
                "Input should be a file. Give its part a filename, as curl -F name=@path does", part.key
            )
        try:
            return field.value_of(data.decode())
        except UnicodeDecodeError:
            raise invalid("The text is not UTF-8. Encode it as UTF-8", part.key) from None


def _unescaped(label: bytes) -> str:
    text = label.decode(errors="replace")
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    return text
