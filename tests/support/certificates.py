"""Certificates for servers that use TLS."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificate(path):
    """Write a self-signed certificate for localhost, with its private key beside it. Return the key's path."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    key_path = path.with_suffix(".key")
    key_path.write_bytes(_as_pem(key))
    return key_path


def write_authority(path, client):
    """Write a new authority's certificate, and to `client` one that it has signed, with its key. Return `path`."""
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    issuer = x509.Name.from_rfc4514_string("CN=authority of clients")
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    for file, name, own in ((path, issuer, signer), (client, x509.Name.from_rfc4514_string("CN=client"), key)):
        builder = x509.CertificateBuilder(
            issuer, name, own.public_key(), x509.random_serial_number(), now - day, now + day
        )
        builder = builder.add_extension(x509.BasicConstraints(own is signer, None), critical=True)
        file.write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    client.write_bytes(client.read_bytes() + _as_pem(key))
    return path


def _as_pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
