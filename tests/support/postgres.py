"""A real PostgreSQL on loopback, for tests and benchmarks."""

import asyncio
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections import deque
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.programs import free_port, program

# PostgreSQL and PgBouncer refuse to run as root.
USER = "nobody" if os.geteuid() == 0 else None


class Postgres:
    """`with Postgres() as server:` starts one in a temporary folder. `server.database()` gives a fresh URL."""

    def __init__(self, *, synced=True):
        self._syncing = [] if synced else ["-F"]
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(program("initdb", *folders)).resolve().parent
        self._numbers = itertools.count(1)
        self._process = None
        self.port = free_port()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="actum-postgres-"))
        try:
            if USER:
                shutil.chown(self._folder, USER)
            options = ["-D", "data", "-U", "actum", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
            subprocess.run(
                [self._programs / "initdb", *options],
                cwd=self._folder,
                user=USER,
                check=True,
                stdout=subprocess.DEVNULL,
            )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop(signal.SIGQUIT)  # With no checkpoint: the data is not kept.
        shutil.rmtree(self._folder)

    def url(self, database):
        return f"postgresql://actum@127.0.0.1:{self.port}/{database}"

    def database(self):
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        """Start the server, unless it is running, and return once it answers."""
        if self._process is not None:
            return
        log = self._folder / "log"
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self._syncing]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *options], cwd=self._folder, user=USER, stderr=output
            )
        _wait_for(
            self.url("postgres"), self._process, lambda: f"PostgreSQL did not start:\n{log.read_text()}"
        )

    def stop(self, how=signal.SIGINT):
        """Cut every connection and stop. The data stays."""
        process, self._process = self._process, None
        if process is not None:
            process.send_signal(how)
            process.wait(60)


@contextmanager
def pgbouncer(server, url):
    """A real PgBouncer in transaction mode, which lends its one connection to every client. Gives its URL."""
    executable, port = program("pgbouncer", "/usr/sbin"), free_port()
    with tempfile.TemporaryDirectory(prefix="actum-pgbouncer-") as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=actum\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command, pooled = [executable, "-q", "pgbouncer.ini"], url.replace(f":{server.port}/", f":{port}/")
        with subprocess.Popen(command, cwd=folder, user=USER) as process:
            try:
                _wait_for(pooled, process, lambda: "PgBouncer did not start.")
                yield pooled
            finally:
                process.kill()


def _wait_for(url, process, fault):
    deadline = time.monotonic() + 60
    while True:
        try:
            return psycopg.connect(url, connect_timeout=5).close()
        except psycopg.OperationalError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(fault()) from None
            time.sleep(0.05)


@asynccontextmanager
async def far_away(server, url, seconds):
    """A proxy on loopback that adds `seconds` to each round trip. Gives its URL."""
    loop, pumps = asyncio.get_running_loop(), set()

    def deliver(writer, queued):
        data = queued.popleft()
        if not writer.is_closing():
            writer.write(data)

    async def pump(reader, writer):
        queued = deque()
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                queued.append(data)
                loop.call_later(seconds / 2, deliver, writer, queued)

    async def serve(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        pumps.update(map(loop.create_task, [pump(reader, to_server), pump(from_server, writer)]))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        try:
            yield url.replace(f":{server.port}/", f":{proxy.sockets[0].getsockname()[1]}/")
        finally:
            for each in pumps:
                each.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)
