"""The temporary folder, and the labels that senders choose."""

import asyncio
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actum import File, Overloaded, Service, TooLarge
from actum.app import create_app
from actum.client import connect
from actum.deploy import Sandbox, Worker
from tests.files.subject.cabinet import cabinet
from tests.support.sandbox import need_bubblewrap
from tests.support.servers import serving
from tests.support.waiting import until

HOLD = "from actum import File; file = File.temporary('a'); print(file.path, flush=True); input()"


@pytest.mark.once
def test_what_a_killed_process_left_goes_and_a_living_ones_files_stay(tmp_path):
    def holder():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(
            [sys.executable, "-c", HOLD], env={**os.environ, "TMPDIR": tmp_path}, **pipes
        )
        return process, Path(process.stdout.readline().strip())

    (living, kept), (killed, lost) = holder(), holder()
    assert (kept.parent.stat().st_mode & 0o777, kept.stat().st_mode & 0o777) == (0o700, 0o600)
    killed.kill()
    killed.communicate()
    assert lost.exists()
    later, _ = holder()
    assert (kept.exists(), lost.parent.exists()) == (True, False)
    for each in living, later:
        each.communicate("\n")
    assert os.listdir(tmp_path) == []


async def test_uploads_share_a_bounded_space_and_give_it_back(monkeypatch, left):
    monkeypatch.setenv("ACTUM_UPLOAD_SPACE", "1MB")
    large = File.from_bytes(bytes(600_000))
    async with serving(create_app(cabinet)) as url, connect(cabinet, f"{url}/api/actions") as client:
        with pytest.raises(TooLarge, match="1,000,000 bytes together"):
            await client.describe_all(files=[large, large])
        hanging = asyncio.create_task(client.fail(file=large, how="hang"))
        await until(lambda: any(each.endswith(".bin") for each in left()))  # Its handler has begun.
        with pytest.raises(Overloaded, match="space for files"):
            await client.describe(file=large)
        hanging.cancel()
        await until(lambda: not left())
        assert await client.describe(file=large)


async def test_results_that_wait_to_be_sent_take_of_the_space(monkeypatch, left):
    monkeypatch.setenv("ACTUM_UPLOAD_SPACE", "1MB")
    async with (
        serving(create_app(cabinet)) as url,
        connect(cabinet, f"{url}/api/actions") as client,
        httpx2.AsyncClient() as http,
    ):
        async with http.stream("POST", f"{url}/api/actions/cabinet/zeros", json={"size": 10**8}) as unread:
            assert unread.status_code == 200
            with pytest.raises(Overloaded, match="space for files"):
                await client.describe(file=File.from_bytes(b"a"))
            with pytest.raises(Overloaded, match="space for files"):
                await client.zeros(size=1)
            (await client.source()).close()  # It takes no space.
        await until(lambda: not left())
        (await client.zeros(size=1)).close()


async def test_results_that_the_program_itself_keeps_take_none(monkeypatch):
    monkeypatch.setenv("ACTUM_UPLOAD_SPACE", "1MB")
    async with Service(cabinet) as client:
        kept = [await client.zeros(size=2_000_000) for _ in range(2)]
    for each in kept:
        each.close()


async def test_a_sandboxs_copies_take_of_the_space(monkeypatch, left):
    need_bubblewrap()
    monkeypatch.setenv("ACTUM_UPLOAD_SPACE", "1MB")
    large = File.from_bytes(bytes(400_000))
    worker = Worker(cabinet, "cabinet:cabinet", root=Path(__file__).parent / "subject", sandbox=Sandbox())
    async with serving(create_app(worker)) as url, connect(cabinet, f"{url}/api/actions") as client:
        hanging = asyncio.create_task(client.fail(file=large, how="hang"))
        await until(lambda: any(each.endswith(".bin") for each in left()))
        with pytest.raises(Overloaded, match="space for files"):
            await client.describe(file=large)
        hanging.cancel()
        await until(lambda: not left())
        assert await client.describe(file=File.from_bytes(bytes(900_000)))


def test_a_mistake_in_the_size_of_the_space_shows_at_once(monkeypatch):
    monkeypatch.setenv("ACTUM_UPLOAD_SPACE", "plenty")
    with pytest.raises(ValueError, match="ACTUM_UPLOAD_SPACE is 'plenty'"):
        Service(cabinet)


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\ann\\résumé.pdf", "résumé.pdf"),
        ("C:boot.ini", "boot.ini"),
        ("..", "file"),
        ("a/", "file"),
        ("a\r\nSet-Cookie: b", "a__Set-Cookie: b"),
        ("\u202efdp.exe", "_fdp.exe"),
        ("é" * 300 + ".pdf", "é" * 125 + ".pdf"),
    ],
)
def test_a_name_is_only_a_label(sent, name):
    assert File.from_bytes(b"", name=sent).name == name


@given(st.text(st.sampled_from("./\\: C\0\n\udc80é"), max_size=8) | st.text(), st.text())
def test_any_labels_are_safe_in_a_path_and_a_header_and_are_cleaned_only_once(name, media_type):
    with closing(File.from_bytes(b"", name=name, media_type=media_type)) as file:
        assert Path("/folder", file.name).parent == Path("/folder") and file.name != ".."
        assert file.media_type.isascii() and file.media_type.isprintable() and file.path.exists()
        again = File.from_bytes(b"", name=file.name, media_type=file.media_type)
        assert (again.name, again.media_type) == (file.name, file.media_type)


@pytest.mark.parametrize(
    ("name", "sent", "media_type"),
    [
        ("a.PDF", None, "application/pdf"),
        ("a.tar.gz", None, "application/octet-stream"),
        ("a", "Text/CSV; charset=utf-8", "text/csv; charset=utf-8"),
        ("a.txt", "text/html\r\nX: y", "application/octet-stream"),
    ],
)
def test_a_media_type_is_kept_guessed_or_unknown(name, sent, media_type):
    assert File.from_bytes(b"", name=name, media_type=sent).media_type == media_type


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files with no name.")
def test_a_process_that_is_killed_while_it_saves_leaves_no_half_file(tmp_path):
    program = """
import resource, signal, sys
from actum import File
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # It kills the process at the limit below.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
File.from_bytes(bytes(100_000)).save(sys.argv[1])
"""
    (kept := tmp_path / "kept").write_text("old")
    assert subprocess.run([sys.executable, "-B", "-c", program, kept]).returncode < 0
    assert (os.listdir(tmp_path), kept.read_text()) == (["kept"], "old")
