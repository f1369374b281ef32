"""TLS for a party's connections to RabbitMQ and to Redis."""

import ssl

from ..schemas.errors import InputError, UnreachableError


def tls_context(authority: str | None, certificate: str | None = None, key: str | None = None) -> ssl.SSLContext:
    """Return a context that trusts only the authority, or else the system's, and shows any certificate of its own."""
    try:
        context = ssl.create_default_context(cadata=authority)
    except (ssl.SSLError, TypeError, ValueError):
        raise InputError("The authority is not a certificate in PEM.") from None
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password="")  # without one, OpenSSL would ask at the terminal
    except OSError:
        raise InputError(f"{certificate} is not a PEM file with a certificate and its unencrypted key.") from None
    return context


def untrusted(server: str, error: ssl.SSLCertVerificationError) -> UnreachableError:
    """Return the error for a server whose certificate was refused."""
    return UnreachableError(
        f"{server} has a certificate that cannot be trusted: {error.verify_message}.",
        remedy="Check the authority in settings.json, and that the certificate names that host.",
    )
