"""An MCP server that misbehaves on request. It needs only the standard library.

Its options choose how it starts, lists and ends; its tools do the rest. With --http it prints its URL.
"""

import argparse
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODERN = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"

parser = argparse.ArgumentParser()
parser.add_argument("--speaks", default="2025-11-25", help="revisions, with commas between")
parser.add_argument("--probe", default="-32601", help="an error code, or silent, crash or poison")
parser.add_argument("--start", default="now", help="or hang, crash, or seconds to wait")
parser.add_argument("--gate", type=Path, help="it starts only once this file exists")
parser.add_argument("--pages", default="100", help="tools on a page, or circle or endless")
parser.add_argument("--tools", type=Path, help="a JSON file of more tools, read at each listing")
parser.add_argument("--record", type=Path, help="gets a JSON line for each start and message")
parser.add_argument("--instructions", default="Be kind.")
parser.add_argument("--stubborn", action="store_true", help="outlive the end of input, and SIGTERM")
parser.add_argument("--http", choices=["json", "events"])
parser.add_argument("--lost", type=int, default=404, help="the status for an unknown session")
parser.add_argument("--token", help="the bearer token that it requires")
options = parser.parse_args()
speaks = options.speaks.split(",")

NAMES = "echo say env seen wait release progress ask change crash spawn stderr flood huge deaf forget status"
tools = {name: {"name": name, "inputSchema": {"type": "object"}} for name in NAMES.split()}
tools["echo"]["inputSchema"]["properties"] = {"region": {"type": "string", "x-mcp-header": "Region"}}
seen, sessions, listeners, cancelled = [], set(), [], set()
answers, released, lock = queue.Queue(), threading.Event(), threading.Lock()
state = {"era": None, "deaf": False}


def record(entry):
    seen.append(entry)
    if options.record:
        with lock, options.record.open("a") as file:
            file.write(json.dumps(entry) + "\n")


def encode(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": {"value": value}}


def call(request, name, given, meta, send):
    """The tool's value. One that answers in its own way, or never, gives Ellipsis."""
    match name:
        case "echo":
            return given
        case "say":  # Each line as it is, with the request's id for $ID.
            for line in given["lines"]:
                send(line.replace("$ID", str(request)).encode(errors="surrogateescape"))
            return ...
        case "env":
            return {"env": dict(os.environ), "cwd": os.getcwd(), "pid": os.getpid(), "argv": sys.argv[1:]}
        case "seen":
            return list(seen)
        case "wait" | "progress":
            for step in range(given.get("steps", 1) if "progressToken" in meta else 0):
                report = {
                    "progressToken": meta["progressToken"],
                    "progress": step,
                    "total": 3,
                    "message": "on",
                }
                send(encode(method="notifications/progress", params=report))
                time.sleep(given.get("pause", 0))
            if name == "wait":
                released.wait(given.get("seconds"))
        case "append":  # It reads, waits for the gate and writes, so an overlapping write is lost.
            path = Path(given["file"])
            before = path.read_text()
            record({"read": given["text"], "message": {}})
            while "gate" in given and not Path(given["gate"]).exists():
                time.sleep(0.01)
            path.write_text(before + given["text"])
            if request in cancelled:  # As the official SDKs do, it works on but doesn't answer.
                return ...
        case "release":
            released.set()
        case "ask":
            send(encode(id=given.get("id", "asked"), method=given["method"]))
            return answers.get()
        case "change":
            tools[given["name"]] = {
                "inputSchema": {"type": "object"},
                **tools.get(given["name"], {}),
                **given,
            }
            for listener in list(listeners):
                listener(encode(method="notifications/tools/list_changed"))
        case "crash":
            os._exit(3)
        case "spawn":
            code = "import signal,time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(120)"
            child = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.DEVNULL, stdout=-1)
            child.stdout.readline()
            return [os.getpid(), child.pid]
        case "stderr":
            for _ in range(given.get("times", 1)):
                os.write(2, given["text"].encode())
        case "flood":
            while True:
                os.write(given.get("fd", 1), given["text"].encode() * 4096)
        case "huge":
            result = b'"result":{"content":[{"type":"text","text":"%b"}]}' % (b"x" * given["bytes"])
            parts = [b'"jsonrpc":"2.0"', b'"id":%d' % request]
            send(b"{%b}" % b",".join([result, *parts] if given.get("id_last") else [*parts, result]))
            return ...
        case "deaf":
            state["deaf"] = True
        case "forget":
            sessions.clear()
    return None


def listing(cursor):
    if options.pages in ("circle", "endless"):
        return {"tools": [], "nextCursor": "again" if options.pages == "circle" else uuid.uuid4().hex}
    every = [*tools.values(), *(json.loads(options.tools.read_text()) if options.tools else [])]
    start = int(cursor or 0)
    end = start + int(options.pages)
    return {"tools": every[start:end]} | ({"nextCursor": str(end)} if end < len(every) else {})


def handle(message, send):
    method, request, params = message.get("method"), message.get("id"), message.get("params", {})
    meta = params.get("_meta", {})
    modern = VERSION_KEY in meta

    def refuse(code, words):
        send(encode(id=request, error={"code": code, "message": words, "data": {"method": method}}))

    def answer(result):
        send(encode(id=request, result=result | ({"resultType": "complete"} if modern else {})))

    about = {"capabilities": {"tools": {"listChanged": True}}, "instructions": options.instructions}
    if method is None:
        answers.put(message)
    elif request is None:
        if method == "notifications/cancelled":
            cancelled.add(params["requestId"])
    elif modern and MODERN not in speaks:
        if options.probe == "crash":
            os._exit(1)
        elif options.probe == "poison":
            state["era"] = "modern"
            refuse(-32022, "Unsupported revision")
        elif options.probe != "silent":
            refuse(int(options.probe), "Unknown method")
    elif method == "server/discover":
        state["era"] = "modern" if speaks == [MODERN] else None
        answer(about | {"supportedVersions": speaks, "ttlMs": 0, "cacheScope": "private"})
    elif method == "initialize":
        if state["era"] == "modern":
            return refuse(-32600, "This connection is of 2026")
        if not options.http:
            listeners.append(send)
        answer(about | {"protocolVersion": speaks[-1], "serverInfo": {"name": "unruly", "version": "1"}})
    elif method == "subscriptions/listen":
        listeners.append(send)
        send(encode(method="notifications/subscriptions/acknowledged", params=params))
        threading.Event().wait()
    elif method == "tools/list":
        answer(listing(params.get("cursor")))
    elif method == "tools/call":
        if (value := call(request, params["name"], params.get("arguments", {}), meta, send)) is not ...:
            answer(text(value))
    else:
        refuse(-32601, "Unknown method")


def serve_stdio():
    def send(data):
        with lock:
            sys.stdout.buffer.write(data + b"\n")
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        message = json.loads(line)
        record({"message": message, "line": line[:1000].decode(errors="replace")})
        slow = message.get("params", {}).get("name") in ("wait", "append", "ask", "flood")
        if slow or message.get("method") == "subscriptions/listen":
            threading.Thread(target=handle, args=(message, send), daemon=True).start()
        else:
            handle(message, send)
        if state["deaf"]:
            break
    if options.stubborn or state["deaf"]:
        time.sleep(120)
    os._exit(0)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def begin(self, status, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def event(self, data):
        with contextlib.suppress(OSError):
            self.wfile.write(b"event: message\r\ndata: %b\r\n\r\n" % data.replace(b"\n", b"\ndata: "))

    def admit(self, message=None):
        headers = {name.lower(): value for name, value in self.headers.items()}
        record({"verb": self.command, "message": message or {}, "headers": headers})
        if options.token and headers.get("authorization") != f"Bearer {options.token}":
            return self.begin(401)
        if self.path.startswith("/moved"):
            return self.begin(307, Location=self.path.partition("?to=")[2] or "/mcp")
        alone = headers.get("mcp-protocol-version") == MODERN and (MODERN in speaks or options.probe != "400")
        if (
            alone
            or (message or {}).get("method") == "initialize"
            or headers.get("mcp-session-id") in sessions
        ):
            return True
        return self.begin(options.lost if "mcp-session-id" in headers else 400)

    def do_DELETE(self):
        if self.admit():
            self.begin(200)

    def do_GET(self):
        if not self.admit():
            return
        if resumed := self.headers.get("Last-Event-ID"):
            self.begin(200, "text/event-stream")
            return self.event(encode(id=int(resumed), result=text("resumed")))
        listeners.append(self.event)
        self.begin(200, "text/event-stream")
        threading.Event().wait()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.admit(message):
            return
        params, headers = message.get("params", {}), {}
        if "id" not in message or "method" not in message:
            handle(message, None)
            return self.begin(202)
        if params.get("name") == "status":  # That status and body, with the request's id for $ID.
            given = params["arguments"]
            self.begin(given["status"], **given.get("headers", {}))
            return self.wfile.write(given.get("body", "").replace("$ID", str(message["id"])).encode())
        if message["method"] == "initialize":
            headers["Mcp-Session-Id"] = uuid.uuid4().hex
            sessions.add(headers["Mcp-Session-Id"])
        if options.http == "events" or message["method"] == "subscriptions/listen":
            self.begin(200, "text/event-stream", **headers)
            return handle(message, self.event)
        sent = []
        handle(message, sent.append)
        with contextlib.suppress(OSError):
            self.begin(200, **headers)
            self.wfile.write(b"".join(sent[-1:]))


record({"started": os.getpid(), "message": {}})
if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if options.start == "crash":
    sys.exit("no database at /nowhere")
while options.gate and not options.gate.exists():
    time.sleep(0.01)
if options.start != "now":
    time.sleep(120 if options.start == "hang" else float(options.start))
if options.http:
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()
serve_stdio()
