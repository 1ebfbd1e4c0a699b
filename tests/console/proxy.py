"""A reverse proxy that has a server under /behind/. It can be taken down, and can hold or refuse some requests."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.behind, self.url = behind, f"http://127.0.0.1:{self.server_port}/behind"
        self.down, self.refused, self.held, self.posts = False, None, {}, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @contextmanager
    def holding(self, word):
        """Requests with this in their path wait until the block ends."""
        self.held[word] = threading.Event()
        try:
            yield
        finally:
            self.held.pop(word).set()


class _Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        if proxy.down or not self.path.startswith("/behind/") or (proxy.refused and proxy.refused in self.path):
            return self.send_error(502)
        proxy.posts += [self.path] * (self.command == "POST")
        for word, released in [*proxy.held.items()]:
            if word in self.path:
                released.wait()
        token = {name: value for name, value in self.headers.items() if name.lower() == "authorization"}
        with suppress(OSError, RuntimeError):  # the browser has given up, or the test has ended
            reply = proxy.behind.http.request(
                self.command, self.path.removeprefix("/behind"), content=body, headers=token
            )
            self.send_response_only(reply.status_code)
            for header in (*reply.headers.items(), ("connection", "close")):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
