"""Whom an outbound TLS connection trusts, for the host and its built-in plugins alike."""

import os
import ssl
import sys
from functools import lru_cache


def tls_context() -> ssl.SSLContext:
    """A context that trusts the system's certificate store, or what `SSL_CERT_FILE` and `SSL_CERT_DIR` name.

    Ask for one for each connection, and do not change it. One of truststore's is never shared, because it holds a lock
    through each handshake, so that a silent server would hold up the connections to all others.
    """
    paths = ssl.get_default_verify_paths()
    named = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if named or (sys.platform == "linux" and paths.cafile):  # there OpenSSL's bundle is the system's store
        return _from_files(*((path, os.stat(path).st_ctime_ns) for path in (paths.cafile, paths.capath) if path))
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@lru_cache(1)
def _from_files(*versions: tuple[str, int]) -> ssl.SSLContext:
    """Reading the authorities costs several turns' work, so connections share them until their files change."""
    return ssl.create_default_context()
