"""A stand-in for the Dolt server that bd needs: MySQL, with Dolt's procedures made harmless."""

import contextlib
import re
import socket
import socketserver
import subprocess
import threading
import time

TABLES = (
    "dolt_ignore (pattern VARCHAR(255) PRIMARY KEY, ignored BOOL)",
    "dolt_status (table_name TEXT, staged BOOL, status TEXT)",
    "dolt_remotes (name TEXT, url TEXT)",
)
PROCEDURE = re.compile(rb"\A([\x03\x16])\s*CALL DOLT_\w+\(")


def relay(source, target):
    with contextlib.suppress(OSError), source.makefile("rb") as stream:
        while len(header := stream.read(4)) == 4:
            size = int.from_bytes(header[:3], "little")
            packet = PROCEDURE.sub(rb"\1DO CONCAT(", stream.read(size))
            target.sendall(len(packet).to_bytes(3, "little") + header[3:] + packet)
        target.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def dolt(mysqld, folder, databases):
    """Gives the loopback port. MySQL itself listens only on a socket in `folder`."""
    lines = [f"CREATE DATABASE {name};\n" for name in databases]
    lines += [f"CREATE TABLE {name}.{table};\n" for name in databases for table in TABLES]
    (folder / "init.sql").write_text("".join(lines))
    command = [mysqld, "--no-defaults", "--user=root", f"--datadir={folder}/data"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    command += [f"--socket={folder}/s", "--skip-networking", "--mysqlx=0", "--sql-mode="]
    command += ["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0"]
    command += [f"--init-file={folder}/init.sql", f"--log-error={folder}/log.err"]

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as mysql:
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                mysql.connect(f"{folder}/s")
                (back := threading.Thread(target=relay, args=(mysql, self.request))).start()
                relay(self.request, mysql)
                back.join()

    with (
        subprocess.Popen(command) as server,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as front,
    ):
        threading.Thread(target=front.serve_forever, daemon=True).start()
        try:
            log = folder / "log.err"
            while not (log.exists() and "ready for connections" in log.read_text()):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield front.server_address[1]
        finally:
            front.shutdown()
            server.kill()
