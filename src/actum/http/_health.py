"""`Health`: whether this process should be sent traffic."""

from starlette.types import Receive, Scope, Send

from actum import CallError, Unapproved, Unavailable
from actum._core.service.given import services_of
from actum._core.service.service import Service
from actum._log import report
from actum.http._part import Part
from actum.http._wire import NO_STORE, refuse_method, send_failure, send_json


class Health(Part):
    """A readiness probe, which says whether this process should be sent traffic.

    It answers 200 once the services are open and, if they have a governor, have first been approved.
    Otherwise it answers 503. It has no `auth` and checks no `Host`, as probes come by address and
    without credentials.

    ```python
    from actum.app import App
    from quickstart import greeter

    app = App(HttpApi(greeter), Health(greeter, path="/ready"))
    ```

    Args:
        services: The services that must be ready.
        path: Where it answers GET and HEAD.
    """

    def __init__(self, *services: object, path: str = "/healthz") -> None:
        self._watched = services_of(*services)
        self._apps: list[Part] = []
        super().__init__({path: self._answer}, urls=[("Health", path)])

    def services(self) -> list[Service]:
        return list(self._watched)

    def added_to(self, app: Part) -> None:
        self._apps.append(app)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("GET", "HEAD"):
            await refuse_method(send, "GET, HEAD")
        elif problem := await self._problem():
            await send_failure(send, problem)
        else:
            await send_json(send, 200, b'{"status":"ok"}', [NO_STORE])

    async def _problem(self) -> CallError | None:
        try:
            # Views come before the question: without them, the statement is not the one that will be served.
            for app in self._apps:
                await app.open_for_request()
            for service in self._watched:
                if not (service.lifetime.is_open or service.lifetime.is_closing):
                    await service.lifetime.open_for_call()
        except Exception as error:
            ref = report("could not open a service", "health", "The health check", error)
            return Unavailable(f"A service could not be opened (ref {ref}).")
        for service in self._watched:
            if not service.lifetime.is_open:
                return Unavailable(f"{service.name} is closing.")
            if service.gate is not None and not service.gate.has_been_approved():
                return Unapproved(
                    f"{service.name} has not been approved. The server's log has the command that reviews it."
                )
        return None
