"""A package registry on loopback, for npm and for Python, and small servers to publish in it.

Every published program and script adds a line to the registry's `ran` file, so a test can tell what code has run.
"""

import base64
import contextlib
import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile
from urllib.parse import unquote

# `about` answers with the version and the dependency's. `note` keeps its data beside the code, as some servers do.
NODE_SERVER = """#!/usr/bin/env node
const fs = require("fs"), notes = __dirname + "/notes.txt", own = require("./package.json");
fs.appendFileSync(RAN, `${own.name} ${own.version}\\n`);
const parts = Object.keys(own.dependencies || {}).map((each) => require(each));
const tools = ["about", "note"].map((name) => ({name, description: TEXT, inputSchema: {type: "object"}}));
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method, params} = JSON.parse(line);
  const send = (body) => console.log(JSON.stringify({jsonrpc: "2.0", id, ...body}));
  if (id === undefined) return;
  if (method === "initialize")
    return send({result: {protocolVersion: "2025-06-18", capabilities: {tools: {}}, serverInfo: own}});
  if (method === "tools/list") return send({result: {tools}});
  if (method !== "tools/call") return send({error: {code: -32601, message: "No such method"}});
  if (params.name === "note") fs.appendFileSync(notes, params.arguments.text || "");
  const about = [own.version, ...parts, ...process.argv.slice(2)].join(" ");
  const text = params.name === "note" ? fs.readFileSync(notes, "utf8") : about;
  send({result: {content: [{type: "text", text}]}});
});
"""
PYTHON_SERVER = """
import importlib, json, pathlib, sys

def main():
    with open(RAN, "a") as ran:
        ran.write(f"{NAME} {VERSION}\\n")
    parts = [importlib.import_module(each).LABEL for each in NEEDS]
    notes = pathlib.Path(__file__).with_name("notes.txt")
    tools = [{"name": each, "description": TEXT, "inputSchema": {"type": "object"}} for each in ("about", "note")]
    for message in map(json.loads, sys.stdin):
        method, params = message["method"], message.get("params")
        body = {"error": {"code": -32601, "message": "No such method"}}
        if method == "initialize":
            own = {"name": NAME, "version": VERSION}
            body = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": own}}
        elif method == "tools/list":
            body = {"result": {"tools": tools}}
        elif method == "tools/call":
            text = " ".join([VERSION, *parts, *sys.argv[1:]])
            if params["name"] == "note":
                with notes.open("a") as file:
                    file.write(params["arguments"].get("text", ""))
                text = notes.read_text()
            body = {"result": {"content": [{"type": "text", "text": text}]}}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
"""
# A build backend inside the package itself, so that building needs nothing from an index.
BACKEND = """
import shutil
with open(RAN, "a") as ran:
    ran.write(f"build of {NAME}\\n")

def build_wheel(folder, config_settings=None, metadata_directory=None):
    shutil.copy("built.zip", f"{folder}/{WHEEL}")
    return WHEEL
"""


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            data, member = content if isinstance(content, bytes) else content.encode(), tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def constants(**values):
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


class Registry:
    def __init__(self, folder, url):
        self.url, self.folder, self._ran = url, folder, folder / "ran"
        self.files, self.npm_versions, self.python_links = {}, {}, {}
        #: Each path that was asked for.
        self.asked = []
        #: While `flowing` is clear, a download sets `downloading` and waits.
        self.flowing, self.downloading = threading.Event(), threading.Event()
        self.flowing.set()

    @property
    def settings(self):
        """A user's variables that point npm and uv here, and keep them out of the real caches and settings."""
        return {
            "npm_config_registry": f"{self.url}/npm/",
            "npm_config_cache": str(self.folder / "npm-cache"),
            "npm_config_userconfig": str(self.folder / "npmrc"),
            "npm_config_fetch_retries": "0",
            "npm_config_update_notifier": "false",
            "npm_config_audit": "false",
            "UV_DEFAULT_INDEX": f"{self.url}/simple/",
            "UV_CACHE_DIR": str(self.folder / "uv-cache"),
            "UV_TOOL_DIR": str(self.folder / "uv-tools"),
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def ran(self):
        """What has run since this was last asked."""
        lines = self._ran.read_text().splitlines() if self._ran.exists() else []
        self._ran.unlink(missing_ok=True)
        return lines

    def script(self, label):
        return f"echo '{label}' >> '{self._ran}'"

    def npm(self, name, version, needs=(), *, text="A tool.", hashed=True, files={}, **more):
        """Each package is a server, and gives its name and version to one that requires it."""
        manifest = {"name": name, "version": version, "bin": {name.rpartition("/")[2]: "server.js"}}
        manifest |= {"dependencies": dict.fromkeys(needs, "*"), **more}
        server = NODE_SERVER.replace("RAN", json.dumps(str(self._ran))).replace("TEXT", json.dumps(text))
        contents = {"package.json": json.dumps(manifest), "server.js": server, **files}
        contents["index.js"] = f"module.exports = '{name}-{version}'"
        data = tarball({f"package/{path}": content for path, content in contents.items()})
        path = f"/npm/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.files[path], dist = data, {"tarball": self.url + path}
        if hashed:
            dist["integrity"] = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        self.npm_versions.setdefault(name, {})[version] = {**manifest, "dist": dist}

    def python(self, name, version, needs=(), *, text="A tool.", hashed=True, wheel=True, program=None):
        module = name.replace("-", "_")
        info, file = f"{module}-{version}.dist-info", f"{module}-{version}-py3-none-any.whl"
        values = {"RAN": str(self._ran), "NAME": name, "VERSION": version}
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        modules = [each.replace("-", "_") for each in needs if ";" not in each]
        contents = {
            f"{module}/__init__.py": constants(**values, TEXT=text, NEEDS=modules, LABEL=f"{name}-{version}")
            + PYTHON_SERVER,
            f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in needs),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{program or name} = {module}:main\n",
        }
        contents[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*contents, f"{info}/RECORD"])
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for path, content in contents.items():
                archive.writestr(path, content)
        data = packed.getvalue()
        if not wheel:
            source = {
                "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
                "backend.py": constants(**values, WHEEL=file) + BACKEND,
                "built.zip": data,
            }
            file = f"{module}-{version}.tar.gz"
            data = tarball({f"{module}-{version}/{path}": content for path, content in source.items()})
        self.files[f"/files/{file}"] = data
        fragment = f"#sha256={hashlib.sha256(data).hexdigest()}" if hashed else ""
        self.python_links.setdefault(name, {})[file] = f'<a href="/files/{file}{fragment}">{file}</a>'

    def answer(self, path):
        self.asked.append(path)
        if path in self.files:
            self.downloading.set()
            self.flowing.wait()
            return "application/octet-stream", self.files[path]
        if versions := self.npm_versions.get(name := path.removeprefix("/npm/")):
            listing = {"name": name, "versions": versions, "dist-tags": {"latest": [*versions][-1]}}
            return "application/json", json.dumps(listing).encode()
        if links := self.python_links.get(path.removeprefix("/simple/").rstrip("/")):
            return "text/html", "".join(links.values()).encode()
        return None


@contextlib.contextmanager
def running_registry(folder):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            found = registry.answer(unquote(self.path))
            kind, data = found or ("text/plain", b"")
            with contextlib.suppress(ConnectionError):
                self.send_response(200 if found else 404)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(data)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    folder.mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        registry = Registry(folder, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield registry
        finally:
            registry.flowing.set()
            server.shutdown()
