"""Actions over HTTP: routes, OpenAPI, documentation pages, health and authentication."""

from typing import TYPE_CHECKING

from actum._extras import lazily

if TYPE_CHECKING:
    from actum.http._api import HttpApi
    from actum.http._auth.dependency import Dependency
    from actum.http._auth.jwt import Jwt
    from actum.http._auth.protected_resource import ProtectedResource
    from actum.http._auth.schemes import ApiKey, Bearer, Reject
    from actum.http._health import Health
    from actum.http._openapi.document import openapi
    from actum.http._openapi.pages import Docs
else:
    __getattr__ = lazily(
        __name__,
        {
            "_api": "HttpApi",
            "_auth.schemes": "ApiKey Bearer Reject",
            "_auth.dependency": "Dependency",
            "_openapi.pages": "Docs",
            "_health": "Health",
            "_auth.jwt": "Jwt",
            "_openapi.document": "openapi",
            "_auth.protected_resource": "ProtectedResource",
        },
    )
    __dir__ = lambda: __all__  # noqa: E731

__all__ = [
    "ApiKey",
    "Bearer",
    "Dependency",
    "Docs",
    "Health",
    "HttpApi",
    "Jwt",
    "ProtectedResource",
    "Reject",
    "openapi",
]
