"""Logins that a proxy adds to its clients' downloads, so that the clients never hold them.

To add one to an HTTPS request the proxy must be the other end of it. So for those hosts alone it
shows a certificate from an authority of its own, whose key stays in this process.
"""

import datetime
import os
import re
import ssl
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from .addresses import HostPort, is_literal

_TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "GIT_SSL_CAINFO",
)
_ACCOUNT = re.compile(r"/*(-|auth)/", re.IGNORECASE)
"""Where a registry of npm's kind tells of the account and its tokens."""


class Login(NamedTuple):
    """An `Authorization` header, for what lies under one path of one server."""

    target: HostPort
    is_secure: bool
    path: str
    header: str

    @classmethod
    def under(cls, url: str, header: str) -> "Login | None":
        """For all under a URL. None if the URL or the header is not valid."""
        target = HostPort.of(url)
        if target is None or not re.fullmatch(r"[ -~]*[!-~]", header):
            return None
        parts = urlsplit(url)
        return cls(target, parts.scheme == "https", unquote(parts.path).rstrip("/") + "/", header)

    def __repr__(self) -> str:
        return f"<Login for {self.target}{self.path}>"

    def covers(self, path: str) -> bool:
        """Whether a request for this path gets it."""
        plain = unquote(path.partition("?")[0])
        if not plain.startswith(self.path) or re.search(r"/\.\.?(/|$)|[\\;%]", plain):
            return False
        return not _ACCOUNT.match(plain.removeprefix(self.path))


class Logins:
    """Logins, and the TLS on both sides of the proxy that adds them.

    Args:
        logins: They are added to GET and HEAD requests only, so nothing is published with them.
        authorities: Files of certificates to trust, beside the system's and those that variables
            such as `NODE_EXTRA_CA_CERTS` name.
    """

    def __init__(self, logins: Sequence[Login] = (), authorities: Iterable[str] = ()) -> None:
        self._logins = sorted(logins, key=lambda each: -len(each.path))
        self._authorities = list(authorities)

    def serve(self, target: HostPort, *, secure: bool) -> bool:
        """Whether there is one for this server, by HTTPS if `secure` and else by HTTP."""
        return any((each.target, each.is_secure) == (target, secure) for each in self._logins)

    def headers(
        self, target: HostPort, method: bytes, path: str, *, secure: bool
    ) -> list[tuple[str, str]]:
        """The header that this request gets, if any."""
        for each in self._logins if method in (b"GET", b"HEAD") else ():
            if (each.target, each.is_secure) == (target, secure) and each.covers(path):
                return [("Authorization", each.header)]
        return []

    def bundle(self) -> bytes | None:
        """All the certificates that a client must trust, as PEM. None if it needs no new one."""
        if not any(each.is_secure for each in self._logins):
            return None
        trusted = map(ssl.DER_cert_to_PEM_cert, self.to_servers.get_ca_certs(binary_form=True))
        return "".join(trusted).encode() + self._own[0]

    @staticmethod
    def variables(bundle: str) -> dict[str, str]:
        """Those that make programs trust the file at `bundle`."""
        return dict.fromkeys(_TRUST_VARIABLES, bundle)

    @cached_property
    def to_servers(self) -> ssl.SSLContext:
        """It checks the real servers, by what the user's own tools trust."""
        context = ssl.create_default_context()
        named = filter(None, map(os.environ.get, _TRUST_VARIABLES))
        system = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
        for file in dict.fromkeys([*system, *named, *self._authorities]):
            with suppress(OSError):
                context.load_verify_locations(Path(file).expanduser())
        return context

    @property
    def to_clients(self) -> ssl.SSLContext:
        """It speaks for every server that has a login by HTTPS."""
        return self._own[1]

    @cached_property
    def _own(self) -> tuple[bytes, ssl.SSLContext]:
        return _certify({each.target.host for each in self._logins if each.is_secure})


def _certify(hosts: set[str]) -> tuple[bytes, ssl.SSLContext]:
    """A new authority's certificate, and a server's context that it vouches for."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    authority_key = ec.generate_private_key(ec.SECP256R1())
    server_key = ec.generate_private_key(ec.SECP256R1())
    now, pem = datetime.datetime.now(datetime.UTC), serialization.Encoding.PEM

    def issue(name: str, key: ec.EllipticCurvePrivateKey, *marks: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=Norma sandbox"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),
            not_valid_after=now + datetime.timedelta(days=365),
        )
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
        for mark in (*marks, own_id, issuer_id):
            builder = builder.add_extension(mark, critical=isinstance(mark, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(pem)

    signing = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    authority = issue("Norma sandbox", authority_key, x509.BasicConstraints(True, 0), signing)
    names = [x509.IPAddress(ip_address(h)) if is_literal(h) else x509.DNSName(h) for h in hosts]
    certificate = issue("registry", server_key, x509.SubjectAlternativeName(names))
    password = os.urandom(16).hex().encode()
    encryption = serialization.BestAvailableEncryption(password)
    key = server_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` takes a key only from a file.
        file.write(certificate + key)
        context.load_cert_chain(file.name, password=password)
    return authority, context
