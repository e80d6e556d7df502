"""The only way out of a sandbox that has a list of hosts.

Such a sandbox has a network of its own, with nothing on it but loopback. Its first process opens listening
sockets there, and hands them to this process. One is an HTTP proxy. Each of the others forwards plain TCP to
one granted host and port. They are served here, so nothing extra stays running in the sandbox.
"""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus

from actum._os.sandbox.hosts import Host, is_granted, may_connect
from actum._os.tasks import cancel_all, detached, keep

#: One program must not use up the host's file descriptors. Its further connections wait.
MOST_CONNECTIONS = 128
#: The sandbox has no privileges, so nothing in it can listen on a lower port.
_LOWEST_PORT = 1024
_PROXY_ADDRESS, _PROXY_PORT = "127.0.0.1", 3128
_FIRST_NAME_ADDRESS = ipaddress.IPv4Address("127.0.1.1")
_HEAD_SECONDS, _CONNECT_SECONDS = 60, 10
_CHUNK = 2**16
_REQUEST_LINE = re.compile(
    rb"CONNECT (?P<tunnel>[!-~]+) HTTP/1\.[01]"
    rb"|(?P<method>[A-Z-]+) (?i:http)://(?P<host>[\w.:\[\]-]+)(?P<path>[/?][!-~\x80-\xff]*)? (?P<version>HTTP/1\.[01])"
)
_INTERIM = re.compile(rb"HTTP/1\.[01] 1")
_NOT_PASSED_ON = re.compile(rb"(host|connection|keep-alive|proxy-[\w-]*):", re.I)

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class InnerPort:
    """A socket inside the sandbox. With no destination, it is the HTTP proxy."""

    address: str
    port: int
    destination: Host | None = None


class NoConnection(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Proxy:
    def __init__(self, grants: Sequence[Host], log: Callable[[str], object]) -> None:
        self._grants, self._log = grants, log
        self._slots = asyncio.Semaphore(MOST_CONNECTIONS)
        self._tasks: set[asyncio.Future[None]] = set()
        self._sockets: list[socket.socket] = []
        #: By each granted name that is forwarded, the loopback address that it has inside the sandbox.
        self._addresses = {"localhost": "127.0.0.1"}
        forwarders: dict[tuple[str, int], InnerPort] = {}
        for host in grants:
            if host.port is not None and host.port >= _LOWEST_PORT and (address := self._address_for(host)):
                forwarders[address, host.port] = InnerPort(address, host.port, host)
        port = _PROXY_PORT
        while (_PROXY_ADDRESS, port) in forwarders:
            port += 1
        self.url = f"http://{_PROXY_ADDRESS}:{port}"
        self.listeners = [InnerPort(_PROXY_ADDRESS, port), *forwarders.values()]

    def _address_for(self, host: Host) -> str | None:
        if host.address is not None:
            return host.name if host.is_loopback else None
        if host.name.startswith("*."):
            return None
        return self._addresses.setdefault(host.name, str(_FIRST_NAME_ADDRESS + len(self._addresses)))

    @property
    def hosts_file(self) -> str:
        """The sandbox's /etc/hosts."""
        return "".join(f"{address} {name}\n" for name, address in self._addresses.items())

    def start(self, channel: socket.socket) -> None:
        """The sandbox sends a socket for each of `listeners` through `channel`, in their order."""
        loop, expected = asyncio.get_running_loop(), list(self.listeners)

        def receive() -> None:
            for descriptor in socket.recv_fds(channel, 1, 1)[1]:
                self._sockets.append(listening := socket.socket(fileno=descriptor))
                listening.set_inheritable(False)
                listening.setblocking(False)
                keep(detached(self._accept(listening, expected.pop(0).destination)), self._tasks)
            if not expected:
                loop.remove_reader(channel)

        self._channel = channel
        loop.add_reader(channel, receive)

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._channel)
        try:
            await cancel_all(self._tasks)
        finally:
            for each in self._sockets:
                each.close()

    async def _accept(self, listening: socket.socket, destination: Host | None) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listening)
            except OSError:  # The host is out of file descriptors, for now.
                await asyncio.sleep(1)
                continue
            try:
                await self._slots.acquire()
            except asyncio.CancelledError:
                connection.close()
                raise
            task = keep(detached(self._serve(connection, destination)), self._tasks)
            task.add_done_callback(lambda _: self._slots.release())

    async def _serve(self, connection: socket.socket, destination: Host | None) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError, NoConnection):
            inside = await asyncio.open_connection(sock=connection)
            with closing(inside[1]):
                if destination is None:
                    await self._answer(inside)
                else:
                    await _join(inside, await self._connect(destination), _copy)

    async def _answer(self, inside: Stream) -> None:
        """Read a request to the proxy, and pass it on to the host that it asks for."""
        reader, writer = inside
        async with asyncio.timeout(_HEAD_SECONDS):
            head = await reader.readuntil(b"\r\n\r\n")
        try:
            destination, request = read_request(head)
            outside = await self._connect(destination)
        except NoConnection as error:
            body = f"{error}\n".encode()
            writer.write(f"HTTP/1.1 {error.status.value} {error.status.phrase}\r\n".encode())
            writer.write(b"Content-Type: text/plain\r\nConnection: close\r\n")
            writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            return
        if request is None:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await _join(inside, outside, _copy)
        else:
            outside[1].write(request)
            await _join(inside, outside, _copy_last_response)

    async def _connect(self, host: Host) -> Stream:
        # A name that isn't granted is not even looked up, since a lookup can carry data out.
        if not is_granted(self._grants, host):
            raise self._denial(f"The sandbox denied a connection to {host}.", host)
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
        except OSError:
            raise NoConnection(HTTPStatus.BAD_GATEWAY, f"The name {host.name} was not found.") from None
        addresses = [str(each[4][0]) for each in found]
        allowed = [each for each in addresses if may_connect(self._grants, each, host.port)]
        if not allowed:
            reason = f"The sandbox denied a connection to {host}, which leads to the private address {addresses[0]}."
            raise self._denial(reason, Host(addresses[0], host.port))
        for address in allowed:  # By address, so that a second lookup can't give another one.
            with suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, host.port)
        raise NoConnection(HTTPStatus.BAD_GATEWAY, f"{host} can't be reached.")

    def _denial(self, reason: str, needed: Host) -> NoConnection:
        self._log(f'{reason} To allow it, add "{needed.grant()}" to the sandbox\'s network.')
        return NoConnection(HTTPStatus.FORBIDDEN, "The sandbox does not allow this host.")


def read_request(head: bytes) -> tuple[Host, bytes | None]:
    """Where a request to the proxy goes, and the head to send there. A tunnel has none."""
    line, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    try:
        if (found := _REQUEST_LINE.fullmatch(line)) is None:
            raise ValueError
        host = Host.parse((found["tunnel"] or found["host"]).decode())
        if host.name.startswith("*") or (found["tunnel"] and host.port is None):
            raise ValueError
    except ValueError:
        raise NoConnection(HTTPStatus.BAD_REQUEST, "This proxy takes CONNECT, and http:// URLs.") from None
    if found["tunnel"]:
        return host, None
    path = (found["path"] or b"").removeprefix(b"/")
    lines = [b"%b /%b %b" % (found["method"], path, found["version"]), b"Host: " + found["host"]]
    lines += [each for each in headers if not _NOT_PASSED_ON.match(each)]
    return Host(host.name, host.port or 80), _closing_head(lines)


async def _join(
    inside: Stream, outside: Stream, copy_back: Callable[..., Coroutine[None, None, None]]
) -> None:
    """Copy both ways, until both have ended or one has failed. Then close `outside`."""
    with closing(outside[1]), suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(inside[0], outside[1]))
            group.create_task(copy_back(outside[0], inside[1]))


async def _copy_last_response(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Tell the client not to use this connection again, since its next request may be for another host."""
    while _INTERIM.match(head := await reader.readuntil(b"\r\n\r\n")):
        writer.write(head)
        await writer.drain()
    lines = [each for each in head.split(b"\r\n") if each and not _NOT_PASSED_ON.match(each)]
    writer.write(_closing_head(lines))
    await _copy(reader, writer)


def _closing_head(lines: list[bytes]) -> bytes:
    return b"\r\n".join([*lines, b"Connection: close", b"", b""])


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK):
        writer.write(data)
        await writer.drain()
    writer.write_eof()
