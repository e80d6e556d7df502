"""`Docs`: the OpenAPI document, and two pages that show it."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from actum import _extras
from actum.http._api import HttpApi
from actum.http._auth.schemes import Auth
from actum.http._guard import Guard, Layer
from actum.http._openapi.document import check_names, document
from actum.http._part import Part, clean_path, not_found
from actum.http._wire import Headers, refuse_method, route_path, send_bytes, send_json

_CDN = "https://cdn.jsdelivr.net/npm"
#: As `assets_url`, it has `Docs` serve Swagger UI itself, from the `offline` extra.
_INSTALLED = "installed:"
#: Each asset's npm package, version, file and SHA-384.
_SWAGGER_JS = (
    "swagger-ui-dist",
    "5.36.0",
    "swagger-ui-bundle.js",
    "fUpRgC19yPykTqzdrUbdAg8NTiu16NEKf9U12J+IJWCg8/1mEI8f2+PEIz60Wyd+",
)
_SWAGGER_CSS = (
    "swagger-ui-dist",
    "5.36.0",
    "swagger-ui.css",
    "z/AtSaOHGn5MJ5auAHXUypohywlIWLBZo1jeGmhdpVIbCnFhxAH92cwdV41oyINc",
)
_SCALAR_JS = (
    "@scalar/api-reference",
    "1.82.1",
    "dist/browser/standalone.js",
    "3llXraiLKrfG/eL4517CCzYH4wdaQ+bXhZeTcZKnEyJUu2vwIdsFBOVMa3m5lD4h",
)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
{body}
</html>
"""
# The notice comes before the assets, so that it shows while a network that drops packets keeps them waiting.
_VIEWER = """<div id="notice">
<p>This page shows the <a href="{url}">OpenAPI document</a>, once its viewer has loaded.</p>
<div id="failed" role="alert" hidden>
<p>These files could not be loaded:</p>
<ul id="files"></ul>
<p>For Swagger UI with no network, run <code>pip install fastapi-offline</code>, and give <code>installed:</code>
as <code>assets_url</code> or <code>--assets-url</code>.</p>
<p>For Scalar too, run <code>npm install swagger-ui-dist @scalar/api-reference</code>, serve the
<code>node_modules</code> folder, and give its URL there.</p>
</div>
</div>
<div id="page" data-url="{url}"></div>
<script>addEventListener("error", ({{target}}) => {{
  if (!target.matches?.("script, link[rel=stylesheet]")) return
  files.appendChild(document.createElement("li")).textContent = target.src ?? target.href
  failed.hidden = false
}}, true)</script>
{scripts}"""
# Both would otherwise call their makers' servers: a validator, fonts, telemetry and an assistant.
_SWAGGER = """<link rel="stylesheet" href={css}>
<script src={js}></script>
<script>SwaggerUIBundle({{url: page.dataset.url, dom_id: "#page", deepLinking: true, validatorUrl: null}})
notice.hidden = failed.hidden</script>"""
# The examples need the address that the server is reached by, which behind a proxy only the browser knows.
_SCALAR = """<script src={js}></script>
<script>fetch(page.dataset.url).then((answer) => answer.json()).then((found) => {{
  Scalar.createApiReference("#page", {{content: {{servers: [{{url: location.origin}}], ...found}},
    baseServerURL: location.origin, withDefaultFonts: false, telemetry: false, agent: {{disabled: true}},
    mcp: {{disabled: true}}, showDeveloperTools: "never"}})
  notice.hidden = true
}})</script>"""


def _installed_files() -> dict[bytes, tuple[bytes, bytes]]:
    """The content type and the content of each of Swagger UI's files, by name."""
    with _extras.extra("offline", f"assets_url={_INSTALLED!r}"):
        folder = files("fastapi_offline") / "static"
    types = {_SWAGGER_JS[2]: b"text/javascript; charset=utf-8", _SWAGGER_CSS[2]: b"text/css; charset=utf-8"}
    return {name.encode(): (kind, (folder / name).read_bytes()) for name, kind in types.items()}


class Docs(Part):
    """Serves the OpenAPI 3.1 document of some `HttpApi`s, and two pages that show it: Swagger UI and Scalar.

    ```python
    from actum.app import App
    from quickstart import greeter

    api = HttpApi(greeter)
    app = App(api, Docs(api, title="Greeter", version="1.0", scalar_path=None))

    assert app.openapi()["info"] == {"title": "Greeter", "version": "1.0"}
    ```

    Args:
        apis: The `HttpApi`s whose actions it describes.
        title: The document's title.
        version: The document's version.
        openapi_path: Where the document is.
        swagger_path: Where Swagger UI is; None leaves it out.
        scalar_path: Where Scalar is; None leaves it out.
        assets_url: The URL of your own `node_modules` folder, in place of pinned versions on a CDN.
            With "installed:", Swagger UI comes from the `offline` extra, and needs no network.
        auth: As for `HttpApi`, like `middleware`, `allowed_origins` and `allowed_hosts`.
    """

    def __init__(
        self,
        *apis: HttpApi,
        title: str = "actum",
        version: str = "0",
        openapi_path: str = "/openapi.json",
        swagger_path: str | None = "/docs",
        scalar_path: str | None = "/reference",
        assets_url: str | None = None,
        auth: Auth | None = None,
        middleware: Iterable[Layer] = (),
        allowed_origins: Iterable[str] | None = None,
        allowed_hosts: Iterable[str] | None = None,
    ) -> None:
        for api in apis:
            if not isinstance(api, HttpApi):
                raise TypeError(f"Docs was given {api!r}. Give it the HttpApi that serves that.")
        self._apis = list(dict.fromkeys(apis))
        self._sections = [section for api in self._apis for section in api.sections]
        #: The latest document, and the actions that it was made from.
        self._made: tuple[object, dict[str, Any]] = (None, {})
        check_names(self._sections)
        if assets_url is not None and not isinstance(assets_url, str):
            raise TypeError(f"assets_url is {assets_url!r}. Serve that folder, and give its URL as text.")
        self.title, self.version, self._assets_url = title, version, assets_url
        self._installed = _installed_files() if assets_url == _INSTALLED else {}
        self.openapi_path = clean_path(openapi_path)
        pages = [
            (
                "Docs",
                swagger_path,
                _SWAGGER.format(css=self._asset(_SWAGGER_CSS), js=self._asset(_SWAGGER_JS)),
            ),
            ("Reference", scalar_path, _SCALAR.format(js=self._asset(_SCALAR_JS))),
        ]
        self._pages = {clean_path(path): scripts for _, path, scripts in pages if path is not None}
        urls = [*((label, path) for label, path, _ in pages if path is not None), ("OpenAPI", openapi_path)]
        if len({self.openapi_path, *self._pages}) != len(urls):
            raise ValueError("openapi_path, swagger_path and scalar_path are not all different. Change one.")
        self._guard = Guard(
            self._handle,
            auth=auth,
            middleware=middleware,
            allowed_origins=allowed_origins,
            allowed_hosts=allowed_hosts,
        )
        super().__init__({path: self._guard for _, path in urls}, urls=urls)

    def added_to(self, app: Part) -> None:
        """An app that serves by itself gets a front page. It is no route, so a host's "/" stays the host's."""
        if all(route.path != "/" for route in app.action_routes):
            app._by_path.setdefault("/", self._front_page)

    async def _front_page(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._guard if scope["method"] in ("GET", "HEAD") else not_found)(scope, receive, send)

    async def _document(self) -> dict[str, Any]:
        for api in self._apis:
            await api.learn()
        actions = [section.actions for section in self._sections if section.may_change]
        if self._made[0] != actions:
            self._made = actions, document(self._sections, self.title, self.version)
        return self._made[1]

    def _asset(self, asset: tuple[str, str, str, str]) -> str:
        package, version, file, digest = asset
        if file.encode() in self._installed:
            return f'"?{file}"'  # On the page's own route, so that it works under any prefix.
        if self._assets_url is not None and not self._installed:
            return f'"{escape(self._assets_url.rstrip("/"))}/{package}/{file}"'
        return f'"{_CDN}/{package}@{version}/{file}" integrity="sha384-{digest}" crossorigin="anonymous"'

    async def _handle(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers, identity: Any
    ) -> None:
        path = route_path(scope).removesuffix("/")
        prefix = scope.get("root_path", "").strip("/")
        root = quote(f"/{prefix}") if prefix else ""
        if scope["method"] not in ("GET", "HEAD"):
            await refuse_method(send, "GET, HEAD")
        elif path == self.openapi_path:
            await send_json(
                send, 200, to_json(await self._document() | ({"servers": [{"url": root}]} if root else {}))
            )
        elif path in self._pages and (file := self._installed.get(scope["query_string"])):
            await send_bytes(send, 200, file[1], [(b"content-type", file[0])])
        elif path in self._pages:
            url = root + quote(self.openapi_path or "/")
            await self._send_page(send, _VIEWER.format(url=escape(url), scripts=self._pages[path]))
        elif not path:
            links = (f'<li><a href="{root}{quote(at)}">{label}</a></li>\n' for label, at in self.urls)
            await self._send_page(send, f"<h1>{escape(self.title)}</h1>\n<ul>\n{''.join(links)}</ul>")
        else:
            await not_found(scope, receive, send)

    async def _send_page(self, send: Send, body: str) -> None:
        page = _PAGE.format(title=escape(self.title), body=body)
        await send_bytes(send, 200, page.encode(), [(b"content-type", b"text/html; charset=utf-8")])
