"""Files over HTTP: what a form may hold, how a bad one ends, and how a file is sent back."""

import asyncio
import os
import random
import threading
from datetime import date
from decimal import Decimal
from email.utils import formatdate

import httpx2
import pytest
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from pydantic import BaseModel

from actum import Actions, File, Overloaded, Service, current_call, select
from actum._core.files.incoming import Uploads
from actum.app import create_app
from actum.deploy import Managed
from actum.governance import Governor
from actum.http import Bearer, HttpApi, openapi
from actum.limits import RateLimit
from actum.testing import http_client
from tests.support.servers import serving
from tests.support.waiting import until
from tests.support.web import bearer, browsing, verify

FORM = {"Content-Type": "multipart/form-data; boundary=b"}
END = b"--b--\r\n"


class Author(BaseModel):
    name: str


shelf = Actions("shelf")


@shelf.action(route="POST /shelves/{id}", status=201, max_file="1MB")
def add(
    id: int,
    file: File,
    title: str = "",
    pages: list[int] = (),
    authors: list[Author] = (),
    cover: File | None = None,
) -> list:
    """Add a file."""
    return [
        id,
        file.name,
        file.media_type,
        file.path.read_bytes().decode("latin-1"),
        title,
        pages,
        authors,
        bool(cover),
    ]


@shelf.action(route="POST /loans")
def lend(
    file: File,
    days: int = 14,
    due: date | None = None,
    fee: Decimal | None = None,
    signed: bool = False,
    by: Author | None = None,
    tags: list[str] = (),
    note: str = "none",
) -> list:
    """Lend a file."""
    return [days, due, fee, signed, by, tags, note]


@shelf.action(scopes=["write"], max_file="1MB")
def sizes(files: list[File]) -> list[int]:
    """Measure files."""
    return [each.size for each in files]


@shelf.action(read_only=True, route="GET /made", cache="max-age=5")
def made(text: str = "0123456789", name: str = "a.txt", type: str | None = None, times: int = 1) -> File:
    """Make a file."""
    return File.from_bytes(text.encode() * times, name=name, media_type=type)


def temporary_files():
    """Those of this process, which names its folder through a file of its own."""
    probe = File.temporary("probe")
    return {each for each in probe.path.parent.iterdir() if each != probe.path}


@pytest.fixture(autouse=True)
async def nothing_is_left():
    before = temporary_files()
    yield
    await until(lambda: temporary_files() <= before)


def app_of(service=shelf, **settings):
    return HttpApi(service, auth=Bearer(verify), **settings)


@pytest.fixture
async def http():
    async with browsing(app_of(max_body=2000)) as client:
        client.headers.update(bearer("ok-ada+write"))
        yield client


def part(name, data=b"", filename=None, more=""):
    label = "" if filename is None else f'; filename="{filename}"'
    head = f'--b\r\nContent-Disposition: form-data; name="{name}"{label}\r\n{more}\r\n'
    return head.encode() + data + b"\r\n"


FILE = part("file", b"hi", "a.txt")
AS_JSON = "Content-Type: application/json\r\n"


async def in_pieces(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


async def test_a_form_gives_files_text_lists_and_json(http):
    data = {"title": "12", "pages": ["1", "2"], "authors": '[{"name": "Ada"}]'}
    got = await http.post("/shelves/7", data=data, files={"file": ('../å "b".txt', b"hi", "text/x-b")})
    assert got.status_code == 201
    assert got.json() == [7, 'å "b".txt', "text/x-b", "hi", "12", [1, 2], [{"name": "Ada"}], False]
    files = [("files", ("a", b"")), ("files", ("b", b"x" * 5000))]
    assert (await http.post("/api/actions/shelf/sizes", files=files)).json() == [0, 5000]


async def test_a_form_means_the_same_however_it_is_cut(http):
    content = b"\r\n--\r\n--bb\r\n-\xff\r"
    body = part("title", "[å".encode()) + part("file", content, "a.txt") + part("cover", filename="")
    body += part("pages", b"[3]", more=AS_JSON) + part("authors", b'{"name": "A"}', "blob", AS_JSON) + END
    for size in 1, 2, 7, 1000:
        got = await http.post("/shelves/7", content=in_pieces(body, size), headers=FORM)
        assert got.json()[2:] == ["text/plain", content.decode("latin-1"), "[å", [3], [{"name": "A"}], False]


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        (FILE, 400, "closing boundary"),
        (b"", 400, "closing boundary"),
        (FILE + b"--b\r\nno header\r\n\r\n\r\n" + END, 400, "malformed"),
        (FILE + b"--b\r\nContent-Type: a/b\r\n\r\n\r\n" + END, 400, "no name"),
        (FILE + FILE + END, 400, "given several"),
        (FILE + part("other", b"x", "b.txt") + END, 400, "Unknown field"),
        (FILE + part("id", b"8") + END, 400, "different values"),
        (FILE + part("title", b"\xff") + END, 400, "not UTF-8"),
        (FILE + part("pages", b'[1], "id": 8', more=AS_JSON) + END, 400, "Invalid JSON"),
        (FILE + part("pages", b"x") + END, 400, "integer"),
        (part("file", b"/etc/hosts") + END, 400, "filename"),
        (part("file", b"aGk=", "a", "Content-Transfer-Encoding: base64\r\n") + END, 400, "as they are"),
        (part("title", b"a") + END, 400, "required"),
        (FILE + part("title", b"x" * 2000) + END, 413, "max_body"),
        (FILE + END + b"x" * 2000, 413, "max_body"),
        (part("file", b"x" * 1_000_001, "a") + END, 413, "max_file"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_bad_form_is_refused_with_its_cause(http, body, status, says):
    got = await http.post("/shelves/7", content=body, headers=FORM)
    assert (got.status_code, got.headers["actum-not-run"]) == (status, "true")
    assert says in got.text


async def test_a_form_needs_its_type_and_boundary_and_has_a_bounded_number_of_parts():
    async with browsing(app_of()) as http:
        http.headers.update(bearer("ok-ada"))
        assert "multipart/form-data" in (await http.post("/shelves/7", data={"title": "a"})).text
        unbounded = {"Content-Type": "multipart/form-data"}
        assert "no boundary" in (await http.post("/shelves/7", content=FILE, headers=unbounded)).text
        many = await http.post("/shelves/7", content=part("pages", b"1") * 10_001 + END, headers=FORM)
        assert "10,000 parts" in many.text


async def test_no_damage_to_a_form_crashes_the_server(http):
    chance, whole = random.Random(1), part("pages", b"1", more=AS_JSON) + FILE + END
    for _ in range(300):
        body = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(body))
            body[at : at + chance.randint(0, 9)] = chance.choice(
                [b"", b"\r\n", b"--b", b'"', b"\xff", b"\r\n--b\r\n"]
            )
        got = await http.post("/shelves/7", content=in_pieces(bytes(body), 50), headers=FORM)
        assert got.status_code in (201, 400), body


async def begin(url, length, token="ok-ada+write", path="/api/actions/shelf/sizes", more=""):
    """Send the head of an upload on a real socket."""
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(url).port)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{more}"
    writer.write(f"{head}Content-Type: {FORM['Content-Type']}\r\nContent-Length: {length}\r\n\r\n".encode())
    return reader, writer


async def test_a_refused_caller_is_never_asked_for_its_body(tmp_path):
    governor, records = Governor(f"sqlite:///{tmp_path}/actum.db"), []
    service = Service(shelf, governor=governor, on_call=records.append)
    async with serving(app_of(service)) as url:

        async def first_answer(length=100, **request):
            reader, writer = await begin(url, length, more="Expect: 100-continue\r\n", **request)
            line = await reader.readline()
            writer.close()
            return int(line.split()[1])

        assert [await first_answer(token=each) for each in ("bad", "ok-ada", "ok-ada+write")] == [
            401,
            403,
            503,
        ]
        assert [each.code for each in records] == ["Forbidden", "Unapproved"]
        await governor.approve((await governor.statement("shelf")).digest, by="ops")
        await until(service.gate.has_been_approved)
        assert await first_answer() == 100
        assert await first_answer(10**9, path="/shelves/1") == 413


async def upload(http, token="ok-ada", title=b"a"):
    """Gives the answer's status, and whether the body was read."""
    read = []

    async def body():
        read.append(True)
        yield FILE + part("title", title) + END

    got = await http.post("/shelves/7", content=body(), headers=FORM | bearer(token))
    return got.status_code, bool(read)


@pytest.mark.parametrize("key", [None, lambda call: call.identity.subject])
@pytest.mark.parametrize("front", [lambda service: service, select, Managed])
async def test_a_caller_over_its_rate_limit_is_refused_before_its_upload_is_read(key, front):
    limits = [RateLimit("1/minute", actions=[lend]), RateLimit("2/minute", key=key)]
    async with browsing(app_of(front(Service(shelf, interceptors=limits)))) as http:
        assert [await upload(http) for _ in range(3)] == [(201, True), (201, True), (429, False)]
        assert await upload(http, "ok-bob") == (201, True)


async def test_a_rate_limit_whose_key_needs_the_input_waits_for_it():
    limit = RateLimit("1/minute", key=lambda call: call.arguments.get("title", "a"))
    async with browsing(app_of(Service(shelf, interceptors=[limit]))) as http:
        assert [(await upload(http, title=each))[0] for each in (b"a", b"b", b"a")] == [201, 201, 429]


async def test_an_interceptor_outside_a_rate_limit_still_meets_its_refusal():
    async def lenient(call, proceed):
        try:
            return await proceed()
        except Overloaded:
            return []

    async with browsing(app_of(Service(shelf, interceptors=[lenient, RateLimit("1/minute")]))) as http:
        assert [await upload(http) for _ in range(2)] == [(201, True)] * 2


async def test_a_form_with_no_file_needs_no_multipart_where_files_are_optional():
    notes = Actions("notes")

    @notes.action(route="POST /notes/{id}")
    def note(
        id: int, text: str, pages: list[int] = (), by: Author | None = None, scan: File | None = None
    ) -> list:
        """Keep a note."""
        return [id, text, pages, by, bool(scan)]

    async with browsing(HttpApi(notes, max_body=200)) as http:
        data = {"text": "å &+", "pages": ["1", "2"], "by": '{"name": "Ada"}', "scan": ""}
        got = await http.post("/notes/7", data=data)
        assert got.json() == [7, "å &+", [1, 2], {"name": "Ada"}, False]
        for body, status, says in [
            ("text=a&txet=b", 400, "Unknown field"),
            ("text=a&text=b", 400, "given several"),
            ("text=%ff", 400, "not UTF-8"),
            ("text=a&id=8", 400, "different values"),
            ("text=a&scan=a.pdf", 415, "multipart/form-data"),
            ("text=" + "a" * 200, 413, "max_body"),
        ]:
            got = await http.post(
                "/notes/7", content=body, headers={"Content-Type": "application/x-www-form-urlencoded"}
            )
            assert (got.status_code, says in got.text) == (status, True), body


async def test_a_client_that_leaves_or_stalls_midway_leaves_no_file():
    before = temporary_files()
    for timeout in None, 0.3:
        async with serving(app_of(body_timeout=timeout)) as url:
            reader, writer = await begin(url, 10**6)
            writer.write(part("files", b"x" * 1000, "a"))
            if timeout is None:
                await until(lambda: temporary_files() - before)
            else:
                assert b"body_timeout" in await reader.read()
            writer.close()
            await until(lambda: temporary_files() <= before)


async def test_an_upload_that_keeps_coming_may_outlast_the_body_timeout():
    async def slowly():
        for _ in range(5):
            yield part("files", b"x" * 300_000, "a")
            await asyncio.sleep(0.25)
        yield END

    async with browsing(app_of(body_timeout=1)) as http:
        got = await http.post(
            "/api/actions/shelf/sizes", content=slowly(), headers=FORM | bearer("ok-a+write")
        )
    assert got.json() == [300_000] * 5


async def test_a_disk_that_takes_no_more_is_named_as_the_cause(http):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    async def filling():
        yield part("file", b"x" * 1000, "a")[:-2]
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        yield b"x" * 100_000 + b"\r\n" + END

    try:
        got = await http.post("/shelves/7", content=filling(), headers=FORM)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (got.status_code, "disk is full" in got.text) == (503, True)


async def test_a_file_is_an_attachment_with_ranges_and_an_etag(http):
    got = await http.get("/made")
    assert (got.content, got.headers["content-type"]) == (b"0123456789", "text/plain")
    assert got.headers["content-disposition"] == 'attachment; filename="a.txt"'
    assert (got.headers["x-content-type-options"], got.headers["cache-control"]) == (
        "nosniff",
        "private, max-age=5",
    )
    etag = got.headers["etag"]
    some = await http.get("/made", headers={"Range": "bytes=2-4", "If-Range": etag})
    assert (some.status_code, some.content, some.headers["content-range"]) == (206, b"234", "bytes 2-4/10")
    assert (await http.get("/made", headers={"Range": "bytes=20-"})).status_code == 416
    assert (await http.get("/made", headers={"If-None-Match": etag})).status_code == 304
    assert (await http.get("/made?text=9876543210", headers={"If-None-Match": etag})).status_code == 200
    head = await http.head("/made")
    assert (head.content, head.headers["content-length"]) == (b"", "10")
    posted = await http.post("/api/actions/shelf/made", headers={"Range": "bytes=2-4", "If-None-Match": etag})
    assert (posted.status_code, posted.content) == (200, b"0123456789")


async def test_a_files_name_and_type_stay_text_in_headers(http):
    got = await http.get(
        "/made", params={"name": 'å";\r\nSet-Cookie: a=b', "type": "text/html\r\nSet-Cookie: a=b"}
    )
    assert (
        got.headers["content-disposition"] == 'attachment; filename="a____Set-Cookie: a=b"; '
        "filename*=utf-8''%C3%A5%22%3B__Set-Cookie%3A%20a%3Db"
    )
    assert (got.headers["content-type"], got.headers.get("set-cookie")) == ("application/octet-stream", None)


async def test_two_callers_files_never_share_an_etag_and_a_lost_file_is_a_failure(tmp_path):
    mine = Actions("mine")

    @mine.action(read_only=True, route="GET /mine")
    def photo() -> File:
        """The caller's own."""
        return File.from_path(tmp_path / current_call().identity.subject, name="me.png")

    @mine.action(read_only=True, route="GET /lost")
    def lost() -> File:
        """One that is removed too soon."""
        file = File.from_path(tmp_path / "ada").share()
        (tmp_path / "ada").unlink()
        return file

    for name in "ada", "bob":
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (1, 1))
    async with browsing(create_app(mine, auth=Bearer(verify))) as http:
        held = {"If-None-Match": (await http.get("/mine", headers=bearer("ok-ada"))).headers["etag"]}
        assert (await http.get("/mine", headers=held | bearer("ok-ada"))).status_code == 304
        assert (await http.get("/mine", headers=held | bearer("ok-bob"))).text == "bob"
        assert (await http.get("/lost", headers=bearer("ok-ada"))).json()["code"] == "Internal"


@pytest.mark.parametrize("send_timeout", [None, 0.2])
async def test_a_client_that_leaves_or_stops_reading_a_download_leaves_no_file(send_timeout):
    before = temporary_files()
    async with serving(app_of(send_timeout=send_timeout)) as url, httpx2.AsyncClient() as http:
        async with http.stream("GET", f"{url}/made?times=3000000", headers=bearer("ok-ada")) as got:
            assert got.status_code == 200
            if send_timeout is None:
                assert temporary_files() - before
                await got.aclose()
            await until(lambda: temporary_files() <= before)


async def test_a_download_from_memory_takes_of_the_space_while_it_is_on_disk(monkeypatch):
    monkeypatch.setenv("ACTUM_UPLOAD_SPACE", "1MB")
    async with serving(app_of()) as url, httpx2.AsyncClient(headers=bearer("ok-ada")) as http:
        async with http.stream("GET", f"{url}/made?times=3000000") as unread:
            assert (unread.status_code, (await http.get(f"{url}/made")).status_code) == (200, 429)


async def test_a_range_is_never_taken_from_another_version_of_the_file(http):
    etag = (await http.get("/made")).headers["etag"]
    resumed = {"Range": "bytes=2-4", "If-Match": etag}
    assert (await http.get("/made", headers=resumed)).content == b"234"
    assert (await http.get("/made", headers=resumed | {"If-Match": "*"})).content == b"234"
    for url, held in ("/made?text=9876543210", etag), ("/made", f"W/{etag}"):
        changed = await http.get(url, headers=resumed | {"If-Match": held})
        assert (changed.status_code, changed.content) == (412, b"")
    # Two versions, or two callers' files, can be made within one second.
    dated = {"Range": "bytes=2-4", "If-Range": formatdate(usegmt=True)}
    assert (await http.get("/made", headers=dated)).status_code == 200


async def test_a_range_that_cannot_apply_is_ignored(http):
    assert (await http.get("/made", headers={"Range": "items=0-4"})).content == b"0123456789"
    assert (await http.head("/made", headers={"Range": "bytes=0-4"})).status_code == 200


async def test_a_slow_disk_holds_up_no_other_request(http, monkeypatch):
    is_writing, may_go_on, write = threading.Event(), threading.Event(), Uploads.write

    def slowly(*given):
        is_writing.set()
        assert may_go_on.wait(5)
        write(*given)

    monkeypatch.setattr(Uploads, "write", slowly)
    upload = asyncio.create_task(http.post("/shelves/7", content=FILE + END, headers=FORM))
    await until(is_writing.is_set)
    assert (await http.get("/made")).is_success
    may_go_on.set()
    assert (await upload).status_code == 201


async def test_a_browsers_blank_inputs_are_left_out_and_its_checkbox_is_true(http):
    blanks = b"".join(part(key) for key in ("days", "due", "fee", "by", "tags", "note"))
    got = await http.post("/loans", content=FILE + blanks + part("signed", b"on") + END, headers=FORM)
    assert got.json() == [14, None, None, True, None, [], ""]
    tags = part("tags", b"a") + part("tags")
    assert (await http.post("/loans", content=FILE + tags + END, headers=FORM)).json()[5] == ["a", ""]
    one_empty_tag = part("tags", b'[""]', more=AS_JSON)
    assert (await http.post("/loans", content=FILE + one_empty_tag + END, headers=FORM)).json()[5] == [""]


async def test_an_upload_takes_plain_parameters_from_the_query_too(http):
    got = await http.post("/loans?days=3&tags=a&tags=b", content=FILE + END, headers=FORM)
    assert got.json() == [3, None, None, False, None, ["a", "b"], "none"]
    refused = await http.post("/loans?file=a.txt", content=END, headers=FORM)
    assert "takes it in the body" in refused.text


async def test_an_upload_of_another_type_is_not_told_to_be_json(http):
    got = await http.post("/loans", content=b"hi", headers={"Content-Type": "text/plain"})
    assert (got.status_code, "JSON" in got.text, "multipart/form-data" in got.text) == (415, False, True)


def test_openapi_says_that_a_forms_list_is_repeated():
    """Without this, Swagger UI sends the items "a" and "b" as the one item "a,b"."""
    form = openapi(shelf)["paths"]["/loans"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert form["encoding"] == {
        "by": {"contentType": "application/json"},
        "tags": {"style": "form", "explode": True},
    }


@pytest.mark.parametrize(
    ("name", "plain"),
    [("Q3 report (1).pdf", "Q3 report (1).pdf"), ("résumé.pdf", "resume.pdf"), ("日本／5%.txt", "___5_.txt")],
)
async def test_a_download_has_a_name_for_clients_that_read_only_ascii(http, name, plain):
    got = await http.get("/made", params={"name": name})
    assert got.headers["content-disposition"].startswith(f'attachment; filename="{plain}"')
    async with http_client(shelf, app_of(), headers=bearer("ok-ada")) as client:
        file = await client.made(name=name)
    file.close()
    assert file.name == name


@pytest.mark.parametrize(("method", "path"), [("GET", "/made"), ("POST", "/api/actions/shelf/made")])
async def test_a_revocation_cuts_off_a_download(tmp_path, method, path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    service, large = Service(shelf, governor=governor), {"times": 5_000_000}
    async with serving(app_of(service)) as url, httpx2.AsyncClient(headers=bearer("ok-ada")) as http:
        await governor.approve((await governor.statement("shelf")).digest, by="ops")
        await until(service.gate.has_been_approved)
        async with http.stream(method, url + path, **{"params" if method == "GET" else "json": large}) as got:
            assert got.status_code == 200
            await governor.revoke("shelf", by="ops")
            await until(lambda: service.gate.last_revocation)
            with pytest.raises(httpx2.TransportError):
                await got.aread()


async def test_a_large_download_keeps_its_length_in_a_host_that_compresses():
    host = FastAPI()
    host.add_middleware(GZipMiddleware)
    create_app(shelf, auth=Bearer(verify)).install(host)
    async with browsing(host) as http:
        http.headers.update(bearer("ok-ada"))
        assert (await http.get("/made?times=100000")).headers["content-length"] == "1000000"
        assert (await http.get("/made?times=100")).headers["content-encoding"] == "gzip"
