"""`HttpApi`: a POST route for each action, and the routes that actions declare."""

from collections.abc import Mapping
from typing import Any, Unpack

from starlette.routing import Route

from actum import ContractError
from actum._core.group import separately
from actum._core.service.given import services_of
from actum._core.service.learned import learns_its_actions
from actum._core.service.service import Service
from actum.http._auth.schemes import Auth, EnclosingAuth, HeaderAuth, bearer_scheme
from actum.http._guard import Settings
from actum.http._openapi.document import DEFAULT_PATH, ApiSection, by_path, check_names
from actum.http._part import Part, clean_path
from actum.http._routes.contract_paths import LearnedRoutes, UnknownAction
from actum.http._routes.handler import ActionHandler
from actum.http._routes.parameters import Parameters
from actum.http._routes.route import ActionRoute
from actum.http._tasks import TaskRoutes


class HttpApi(Part):
    """Serves each action as `POST <path>/<contract>/<action>`, with JSON in and out.

    Put it in an `App`, or serve it alone: it is an ASGI app. Actions with `http=False` are left out.
    An action with `route=` is served there too, whatever `path` is.

    ```python
    from actum.testing import http_client
    from quickstart import greeter

    api = HttpApi(greeter, path="/v1")  # POST /v1/greeter/greet

    async with http_client(greeter, api, path="/v1") as client:
        assert await client.greet(name="Ada") == "Hello, Ada!"
    ```

    Args:
        services: Services, gateways, `Actions` or bare implementations.
        path: The routes' prefix.
        security_scheme: How OpenAPI describes a custom `auth` that doesn't take a bearer token.
        auth: Gives the caller's identity: `Bearer`, `ApiKey`, `Dependency` or an `async def (request)`.
            Without it, anyone may call. In a FastAPI app that has dependencies, say so with `auth=None`.
        middleware: Starlette middleware for these routes alone. It runs before `auth`.
        allowed_origins: Other sites whose pages may call, such as "https://app.example.com".
        allowed_hosts: The names that this server is reached by, besides loopback.
        max_body: The largest request body, in bytes: 4 MiB by default. A form's files don't count.
        body_timeout: How many seconds a body may take to arrive: 30 by default, or None for no limit.
            An upload has this long for each 256 KiB.
        send_timeout: How many seconds a client may take to read the next piece of a long answer:
            30 by default, or None for no limit.

    Raises:
        ContractError: Two contracts have one name, or an action has scopes and there is no `auth`,
            or a public `cache=` and there is one.
        ValueError: Two actions have the same route.
    """

    def __init__(
        self,
        *services: object,
        path: str = DEFAULT_PATH,
        security_scheme: Mapping[str, Any] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._handler = handler = ActionHandler(settings)
        guard = handler.guard
        prefix, security = clean_path(path), _security(guard.auth, security_scheme)
        is_the_hosts = isinstance(guard.auth, EnclosingAuth)
        self._served: list[Service] = []
        #: Each service's share of the OpenAPI document.
        self.sections: list[ApiSection] = []
        routes: list[Route] = []
        for service in services_of(*services):
            contract, under = service.contract, f"{prefix}/{service.contract.name}"
            if guard.auth is None:
                service.check_without_auth()
            if learns_its_actions(service):
                learned = LearnedRoutes(prefix, service, guard, self._names_beside)
                handler.learned.append(learned)
                routes.append(learned)
                section = ApiSection(
                    None if learned.is_group else contract,
                    learned.approved,
                    security,
                    is_the_hosts,
                    may_change=True,
                )
            elif declared := by_path(prefix, contract.name, service.actions.values()):
                handler.actions.update((at, (service, action)) for at, action in declared.items())
                routes.append(UnknownAction(under))
                if service.stored_tasks is not None and any(each.task for each in declared.values()):
                    handler.tasks[service] = TaskRoutes(under, service, service.stored_tasks, guard)
                    routes += handler.tasks[service].routes
                section = ApiSection(contract, declared.copy, security, is_the_hosts)
            else:
                continue
            self._served.append(service)
            self.sections.append(section)
        check_names(self.sections)
        for learned in handler.learned:
            if clashes := self._names_beside(learned).intersection(learned.names()):
                raise ContractError(f"Two services are named {min(clashes)}. Serve only one, or rename one.")
        guard.check_reachable((action for _, action in handler.actions.values()), "http")
        credential = security[1].get("name") if security and security[1].get("in") == "query" else None
        for service, action in handler.actions.values():
            if action.route is None:
                continue
            if action.route.is_public and guard.auth is not None:
                raise ContractError(
                    f"{action.id} has a public cache= behind auth, so a proxy could give one caller's answer "
                    "to anyone. Make it private, or serve the action from an HttpApi that has no auth."
                )
            routes.append(ActionRoute(service, action, guard))
            handler.parameters[action] = Parameters(action, credential)
        super().__init__(
            dict.fromkeys(handler.actions, guard),
            routes=routes,
            urls=[
                ("HTTP", f"{prefix}/{each.contract.name if each.contract else '<server>'}/<action>")
                for each in self.sections
            ],
        )

    def services(self) -> list[Service]:
        return list(self._served)

    def _names_beside(self, routes: LearnedRoutes) -> set[str]:
        """The names of the contracts that its other services have."""
        others = separately(each for each in self._served if each is not routes.service)
        return {each.contract.name for each in others}

    async def learn(self) -> None:
        """Open the services that learn their actions, where no lifespan has. A failure is logged."""
        for learned in self._handler.learned:
            await learned.open()


def _security(auth: Auth | None, scheme: Mapping[str, Any] | None) -> tuple[str, dict[str, Any]] | None:
    if scheme is not None:
        return "auth", dict(scheme)
    if isinstance(auth, HeaderAuth | EnclosingAuth):
        return auth._security_scheme()
    return None if auth is None else bearer_scheme()
