"""A key is freed only when the work surely never began."""

import asyncio
import gc
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import httpx2
import pytest

from actum import Actions, CallError, Overloaded, Service, TransportError, Unavailable, translate
from actum.app import create_app
from actum.client import connect
from actum.core import Failure, Success, holding
from actum.deploy import Managed

shop = Actions("shop")


@shop.action(idempotency_key=True)
async def charge() -> int:
    """Charge the card."""
    return 1


async def twice(service):
    """What a call gives, and then its repeat."""
    found = []
    async with service.using(idempotency_key="cart-81") as client:
        for _ in range(2):
            try:
                found.append(await client.charge())
            except CallError as error:
                found.append(type(error))
    return found


def raised():
    raise Unavailable("The bank has gone.")


@pytest.mark.parametrize("front", [None, Managed])
@pytest.mark.parametrize("interceptors", [[], [translate({})]])
@pytest.mark.parametrize(
    ("first", "repeat"),
    [
        (raised, Unavailable),
        (lambda: Failure(Unavailable("The bank has gone.")), Unavailable),
        (lambda: Failure(Unavailable("The bank is closed."), may_have_run=False), 1),
    ],
)
async def test_a_backends_refusal_frees_the_key_only_if_it_says_so(
    first, repeat, interceptors, front, tmp_path
):
    endings = [first, lambda: Success(b"1")]

    async def run(call):
        return endings.pop(0)()

    backend = SimpleNamespace(open=lambda: nullcontext(shop.actions), run=run)
    service = Service.of(backend, shop, interceptors=interceptors, keys=f"sqlite:///{tmp_path}/keys.db")
    assert await twice(front(service) if front else service) == [Unavailable, repeat]


@pytest.mark.parametrize(
    ("first", "repeat"),
    [
        (lambda: Failure(Unavailable("The bank has gone.")), Unavailable),
        (lambda: Failure(Unavailable("The bank is closed."), may_have_run=False), 1),
    ],
)
async def test_a_far_refusal_frees_the_key_only_if_the_server_says_so(first, repeat, tmp_path):
    endings = [first, lambda: Success(b"1")]

    async def run(call):
        return endings.pop(0)()

    far = Service.of(SimpleNamespace(open=lambda: nullcontext(shop.actions), run=run), shop)
    async with far, httpx2.AsyncClient(transport=httpx2.ASGITransport(create_app(far))) as client:
        near = connect(shop, "http://localhost/api/actions", client=client)
        assert await twice(Managed(near, keys=f"sqlite:///{tmp_path}/keys.db")) == [Unavailable, repeat]


@pytest.mark.parametrize(("tries_both", "repeat"), [(True, Overloaded), (False, 1)])
async def test_a_refusal_behind_frees_the_key_unless_another_service_ran_the_call(
    tries_both, repeat, tmp_path
):
    refusals = [Overloaded("Later.")]

    async def refuse_once(call, proceed):
        if refusals:
            raise refusals.pop()
        return await proceed()

    first, second = Service(shop), Service(shop, interceptors=[refuse_once])

    @asynccontextmanager
    async def open_both():
        async with holding([first, second]):
            yield shop.actions

    async def run(call):
        if tries_both:
            await first.forward(call)
        return await second.forward(call)

    service = Service.of(SimpleNamespace(open=open_both, run=run), shop, keys=f"sqlite:///{tmp_path}/keys.db")
    assert await twice(service) == [Overloaded, repeat]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(("scheme", "connections"), [("https", 2), ("http", 1)])
async def test_a_deadline_frees_the_key_only_while_connecting(scheme, connections, tmp_path):
    """The server never answers. So TLS never gets past its greeting, while a plain request is sent."""
    accepted = []
    server = await asyncio.start_server(lambda _, writer: accepted.append(writer), "127.0.0.1", 0)
    async with server:
        url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}/api/actions"
        service = Managed(connect(shop, url, timeout=1), keys=f"sqlite:///{tmp_path}/keys.db")
        try:
            assert (await twice(service))[0] is TransportError
        finally:
            for writer in accepted:
                writer.close()
    gc.collect()  # Older releases of httpcore2 leave a cancelled handshake's socket to the collector.
    assert len(accepted) == connections
