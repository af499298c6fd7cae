"""A certificate authority for one run, by which the relay answers for https sources.

Its key is only ever in memory, and a host trusts it only in that run's own processes.
"""

import ssl
import tempfile
from datetime import datetime, timedelta, timezone
from functools import cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_KEY = ec.generate_private_key(ec.SECP256R1())
_AUTHORITY = "cudaup relay"
# A host with no network may have had no time server either.
_SKEW = timedelta(days=3650)


@cache
def authority() -> str:
    """Its certificate, as PEM."""
    return _certificate(_AUTHORITY, _KEY, x509.BasicConstraints(ca=True, path_length=0)).decode()


@cache
def server(hostname: str) -> ssl.SSLContext:
    key = ec.generate_private_key(ec.SECP256R1())
    try:
        name: x509.GeneralName = x509.IPAddress(ip_address(hostname))
    except ValueError:
        name = x509.DNSName(hostname)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # The ssl module reads only files.
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(_certificate("source", key, x509.SubjectAlternativeName([name])))
        file.flush()
        context.load_cert_chain(file.name)
    return context


def _certificate(
    subject: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
) -> bytes:
    def name(text: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    now = datetime.now(timezone.utc)
    builder = x509.CertificateBuilder(
        name(_AUTHORITY), name(subject), key.public_key(), x509.random_serial_number(),
        now - _SKEW, now + _SKEW,
    )  # fmt: skip
    signed = builder.add_extension(extension, critical=True).sign(_KEY, hashes.SHA256())
    return signed.public_bytes(Encoding.PEM)
