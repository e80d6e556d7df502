"""What the tests of sandboxes share: bubblewrap, and a mock web server on loopback."""

import contextlib
import http.server
import threading

from actum._os.sandbox.bubblewrap import working_bubblewrap
from actum._os.sandbox.grants import SandboxError
from tests.support.programs import missing


def need_bubblewrap():
    try:
        return working_bubblewrap()
    except SandboxError as error:
        missing(str(error))


@contextlib.contextmanager
def website(text, kind="text/plain"):
    """A server with one page. It has its `port`, and the `requests` that reached it."""

    class Page(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            server.requests.append((self.path, dict(self.headers)))
            self.answer(text.encode())

        def do_POST(self):
            self.answer(self.rfile.read(int(self.headers["Content-Length"])))

        def answer(self, body):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.port, server.requests = server.server_address[1], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
