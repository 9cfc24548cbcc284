"""TLS in front of the mock broker, which has none of its own."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

from lab.ports import HOST


@contextmanager
def tls_in_front_of(broker, folder):
    """Yields the URL, and the file of the certificate. Meanwhile the broker directs every client through TLS."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={HOST} -days 1"
    names = "-addext", f"subjectAltName=IP:{HOST}"
    subprocess.run([*request.split(), *names, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    own_port = int(broker.address.rpartition(":")[2])

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection((HOST, own_port)) as plain,
            ):
                while True:
                    ready = select.select([client, plain], [], [])[0][0]
                    if not (data := ready.recv(1 << 16)):
                        return
                    (plain if ready is client else client).sendall(data)

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        broker.advertise(server.server_address[1])
        try:
            yield f"kafka://{HOST}:{server.server_address[1]}/shop", certificate
        finally:
            broker.advertise(own_port)
            server.shutdown()
