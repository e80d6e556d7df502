"""Actions must not be public by oversight inside a FastAPI app whose own routes are guarded.

FastAPI runs dependencies only for its own kind of route. It skips them, and says nothing, for a mounted app and for
Starlette's routes, which is what Actum's are. `install` checks for that at once. Actum isn't told when its routes
are mounted or added to a router, so those are checked at each request.
"""

from collections.abc import Iterable

from starlette.routing import BaseRoute, Host, Mount, Route
from starlette.types import Scope

_FIX = (
    "To guard them, give auth=Dependency(your_dependency), from actum.http. "
    "If they are meant to be public, write auth=None."
)


def skipped_dependencies(what: str) -> ValueError:
    """The error for actions with no `auth` in a host that has dependencies.

    Args:
        what: Names the actions.
    """
    return ValueError(f"The host's dependencies don't run for actions, so {what} would be public. {_FIX}")


def check_host(scope: Scope) -> None:
    """Raise `ValueError` if this request may have skipped dependencies on its way to an action."""
    nearest = getattr(scope.get("app"), "router", None)
    if getattr(nearest, "dependencies", None) or getattr(scope["router"], "dependencies", None):
        raise skipped_dependencies("these")
    is_fastapi = hasattr(nearest, "dependencies")
    if is_fastapi and not _leads_to(getattr(nearest, "routes", ()), scope.get("endpoint")):
        # FastAPI keeps no public record of the dependencies that `include_router` was given.
        raise ValueError(f"A router's dependencies don't run for actions, and these are in a router. {_FIX}")


def _leads_to(routes: Iterable[BaseRoute], endpoint: object) -> bool:
    """Whether these routes reach the endpoint without `include_router`."""
    for route in routes:
        if isinstance(route, Mount | Host):
            if route.app is endpoint or _leads_to(route.routes, endpoint):
                return True
        # Older versions of FastAPI copy an included router's routes, each as a plain `Route`.
        elif isinstance(route, Route) and type(route) is not Route and route.endpoint is endpoint:
            return True
    return False
