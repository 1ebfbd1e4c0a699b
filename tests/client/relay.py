"""A stand-in on loopback that passes requests on to a real server, and fails some on demand."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

STALL = "stall"


class Relay(grpc.GenericRpcHandler):
    """`faults` holds what the next requests get instead: an error class, STALL, or the bytes of a reply."""

    def __init__(self, server):
        self.server, self.faults, self.paths, self.tokens = server, [], [], []
        self._stopping = threading.Event()
        self._grpc = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        self.grpc_address = f"127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.relay = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def count(self, word):
        return sum(word in path.lower().replace("predictionservice", "") for path in self.paths)

    def next_fault(self, path, token):
        self.paths.append(path)
        self.tokens.append(token)
        fault = self.faults.pop(0) if self.faults else None
        if fault is STALL:
            self._stopping.wait()
            return b""
        return fault

    def service(self, details):
        def handle(body, context):
            fault = self.next_fault(details.method, dict(details.invocation_metadata).get("authorization"))
            if isinstance(fault, type):
                context.abort(grpc.StatusCode[fault.code.name], "as the test asked")
            try:
                return self.server.channel.unary_unary(details.method)(body) if fault is None else fault
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.unary_unary_rpc_method_handler(handle)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay, body = self.server.relay, self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = relay.next_fault(self.path, self.headers.get("authorization"))
        if fault is None:
            reply = relay.server.http.request(self.command, self.path, content=body)
            status, content = reply.status_code, reply.content
        else:
            status, content = (200, fault) if isinstance(fault, bytes) else (fault.http_status, _REFUSAL)
        if content:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


_REFUSAL = b'{"error": "as the test asked"}'
