"""System programs that some tests need."""

import os
import shutil
import socket

import pytest


def missing(reason):
    """Skip the test, or fail it where `.ci/run` has promised that everything is installed."""
    if os.environ.get("ACTUM_TEST_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, *folders):
    """The path of a program, found on PATH or in one of `folders`."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or missing(f"{name} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
