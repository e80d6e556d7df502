"""A child process that ends, with all that it has started, when its parent does, even if the parent is killed.

```py
group = ProcessGroup()
try:
    await group.open()
    child = await asyncio.create_subprocess_exec(*command, **group.options)
    group.adopt(child.pid)
    ...
finally:
    await group.close()
```

`terminate` asks the processes to end, `kill` ends them, and `close` kills what is left.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _KILL_ON_JOB_CLOSE, _EXTENDED_LIMITS, _CREATE_SUSPENDED = 0x2000, 9, 0x4
    _TERMINATE_SET_QUOTA_RESUME = 0x1 | 0x100 | 0x800
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("processes", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    def _checked(result: int | None) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class ProcessGroup:
        """A job object. Windows ends its processes when the parent's handle closes, for whatever reason."""

        #: The child is suspended until it is in the job, so that nothing it starts is outside.
        options: Any = {"creationflags": _CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW}  # noqa: RUF012
        _job: wintypes.HANDLE | None = None

        async def open(self, grace: int = 1) -> None:
            self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
            limits = _Limits(flags=_KILL_ON_JOB_CLOSE)
            size = ctypes.sizeof(limits)
            _checked(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), size))

        def adopt(self, pid: int) -> None:
            process = wintypes.HANDLE(_checked(_kernel.OpenProcess(_TERMINATE_SET_QUOTA_RESUME, False, pid)))
            try:
                _checked(_kernel.AssignProcessToJobObject(self._job, process))
                ctypes.WinDLL("ntdll").NtResumeProcess(process)
            finally:
                _kernel.CloseHandle(process)

        def terminate(self) -> None:
            _kernel.TerminateJobObject(self._job, 1)

        def kill(self) -> None:
            self.terminate()

        def alive(self) -> bool:
            return False

        async def close(self) -> None:
            if self._job is not None:
                _kernel.CloseHandle(self._job)

else:
    # Only the parent holds the other end of the keeper's input, so the second read returns when it dies.
    _KEEPER = """
        read group || exit
        read nothing
        if [ "$1" -gt 0 ]; then
            kill -s TERM -- "-$group" || exit
            sleep "$1"
        fi
        kill -s KILL -- "-$group"
    """
    #: This process's end of each keeper's input.
    _lifelines: set[int] = set()

    def _close_lifelines() -> None:
        """A fork that held them would keep the children alive after their parent's death."""
        while _lifelines:
            os.close(_lifelines.pop())

    os.register_at_fork(after_in_child=_close_lifelines)

    class ProcessGroup:
        """A process group, and a keeper: a small shell outside the group, which ends it if the parent dies."""

        #: In a session of its own, the child doesn't get the Ctrl-C that is meant for its parent.
        options: Any = {"start_new_session": True}  # noqa: RUF012
        _keeper: asyncio.subprocess.Process | None = None
        _lifeline: int | None = None
        _group: int | None = None

        async def open(self, grace: int = 1) -> None:
            """If the parent dies, the processes get `grace` seconds to end by themselves."""
            keepers_end, self._lifeline = os.pipe()
            _lifelines.add(self._lifeline)
            try:
                self._keeper = await asyncio.create_subprocess_exec(
                    *("/bin/sh", "-c", _KEEPER, "actum-keeper", str(grace)),
                    stdin=keepers_end,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                    start_new_session=True,
                )
            finally:
                os.close(keepers_end)

        def adopt(self, pid: int) -> None:
            assert self._lifeline is not None
            self._group = pid
            os.write(self._lifeline, b"%d\n" % pid)

        def kill(self) -> None:
            self._signal(signal.SIGKILL)

        def terminate(self) -> None:
            self._signal(signal.SIGTERM)

        def alive(self) -> bool:
            return self._signal(0)

        async def close(self) -> None:
            self.kill()
            if self._keeper is not None and self._keeper.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._keeper.pid, signal.SIGKILL)
            lifeline, self._lifeline = self._lifeline, None
            if lifeline in _lifelines:
                _lifelines.remove(lifeline)
                os.close(lifeline)
            if self._keeper is not None:
                await self._keeper.wait()

        def _signal(self, number: int) -> bool:
            if self._group is not None:
                try:
                    os.killpg(self._group, number)
                except (ProcessLookupError, PermissionError):  # macOS says the second of a group of zombies.
                    self._group = None  # The number is free now, and may soon be another's.
            return self._group is not None
