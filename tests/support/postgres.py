"""A real PostgreSQL on loopback, for tests and benchmarks."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.programs import free_port, program


class Postgres:
    """`with Postgres() as server:` starts one in a temporary folder. `server.database()` gives a fresh URL."""

    def __init__(self, *, synced=True):
        self._syncing = [] if synced else ["-F"]
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(program("initdb", *folders)).resolve().parent
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._numbers = itertools.count(1)
        self._process = None
        self.port = free_port()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="actum-postgres-"))
        try:
            if self._user:
                shutil.chown(self._folder, self._user)
            options = ["-D", "data", "-U", "actum", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
            subprocess.run(
                [self._programs / "initdb", *options],
                cwd=self._folder,
                user=self._user,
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
            return None
        log = self._folder / "log"
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self._syncing]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *options], cwd=self._folder, user=self._user, stderr=output
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                return psycopg.connect(self.url("postgres"), connect_timeout=5).close()
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}") from None
                time.sleep(0.05)

    def stop(self, how=signal.SIGINT):
        """Cut every connection and stop. The data stays."""
        process, self._process = self._process, None
        if process is not None:
            process.send_signal(how)
            process.wait(60)
