"""An HTTP server that plays another system."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    """`answer` maps a request's JSON to a status, headers and body."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook?token=hush"
        self.requests = []
        self.answer = lambda message: (200, {}, "{}")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Tests hang up on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if len(body) < int(self.headers["content-length"]):
            raise ConnectionResetError
        self.server.requests.append((self.headers, body))
        status, headers, answer = self.server.answer(json.loads(body))
        self.send_response(status)
        for name, value in {**headers, "content-length": len(answer)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass
