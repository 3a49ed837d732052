"""A package index on loopback, for pip, uv and npm, with packages that it builds itself."""

import base64
import hashlib
import io
import json
import os
import ssl
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

SOURCE_VARIABLES = ("PIP_", "UV_", "NPM_CONFIG_", "COREPACK_", "YARN_", "PNPM_", "CARGO_")
"""Those of this machine, which could send a tool to another index."""


class PackageIndex:
    """Use it with `with`. It starts with the Python and npm package `shout`.

    Args:
        password: If given, requests need it: as the user `me`, or as a bearer token.
        authority: If given, it speaks HTTPS, and its authority's certificate is written there.
        files_at: If given, the URL that it says its Python and Rust files are under.
    """

    def __init__(self, password=None, authority=None, files_at=None):
        self.password, self.authority = password, authority
        self.files_at = files_at or "../.."
        self.requests = []
        """The method, path and Authorization header of each."""
        self._files = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        if authority:
            issuer = trustme.CA()
            issuer.cert_pem.write_to_path(authority)
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            issuer.issue_cert("127.0.0.1").configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.port}"
        config = json.dumps({"dl": f"{self.files_at}/crates"}).encode()
        self._files["/cargo/config.json"] = "application/json", config
        self.add_python("shout", "def shout(x): return x.upper()\ndef main(): print('SHOUTED')\n")
        self.add_node("shout", "module.exports = (x) => x.toUpperCase();\n")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_python(self, name, source, version="1.0.0"):
        """A wheel of one module, with a command of the same name that calls its `main`."""
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": source,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        wheel = f"{name}-{version}-py3-none-any.whl"
        digest = hashlib.sha256(data.getvalue()).hexdigest()
        address = f"{self.files_at}/files/{wheel}#sha256={digest}"
        link = f'<!DOCTYPE html><a href="{address}">{wheel}</a>'
        self._files.setdefault("/python/simple/", ("text/html", f'<a href="{name}/">'.encode()))
        self._files[f"/python/files/{wheel}"] = "application/zip", data.getvalue()
        self._files[f"/python/simple/{name}/"] = "text/html", link.encode()

    def add_node(self, name, source, version="1.0.0"):
        """A package whose `index.js` is `source`."""
        manifest = {"name": name, "version": version}
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
            for path, text in {"package.json": json.dumps(manifest), "index.js": source}.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        path = f"/npm/{name}/-/{name}-{version}.tgz"
        digest = base64.b64encode(hashlib.sha512(data.getvalue()).digest()).decode()
        manifest["dist"] = {"tarball": self.url + path, "integrity": f"sha512-{digest}"}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
        self._files[path] = "application/gzip", data.getvalue()
        self._files[f"/npm/{name}"] = "application/json", json.dumps(listing).encode()

    def configure(self, home, monkeypatch):
        """Set pip, uv and npm to use it, in the user's own files under a scratch `home`."""
        for name in list(os.environ):
            if name.upper().startswith(SOURCE_VARIABLES):
                monkeypatch.delenv(name)
        login = f"me:{self.password}@" if self.password else ""
        simple = f"{self.url.replace('://', f'://{login}')}/python/simple"
        npmrc = f"registry={self.url}/npm/\naudit=false\nfund=false\nupdate-notifier=false\n"
        if self.password:
            npmrc += f"//127.0.0.1:{self.port}/npm/:_authToken={self.password}\n"
        files = {
            ".config/pip/pip.conf": f"[global]\nindex-url = {simple}\n",
            ".config/uv/uv.toml": f'[[index]]\nurl = "{simple}"\ndefault = true\n',
            ".npmrc": npmrc,
        }
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
        if self.authority:
            for name in "SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS":
                monkeypatch.setenv(name, str(self.authority))

    def _answer(self, path, login):
        basic = base64.b64encode(f"me:{self.password}".encode()).decode()
        if self.password and login not in (f"Basic {basic}", f"Bearer {self.password}"):
            return 401, "text/plain", b"Log in."
        if path not in self._files:
            return 404, "text/plain", b"There is no such package."
        return 200, *self._files[path]

    def _handler(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                login = self.headers["Authorization"]
                index.requests.append((self.command, self.path, login))
                status, kind, body = index._answer(self.path, login)
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            do_HEAD = do_PUT = do_GET

            def log_message(self, *_):
                pass

        return Handler
