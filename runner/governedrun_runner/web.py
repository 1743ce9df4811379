"""What the runner's HTTP clients share."""

import re
import ssl
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2


@cache
def _trusting_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


@cache
def _distrusting_context() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def tls_context(url: str) -> ssl.SSLContext:
    """Loading the trust store takes longer than a turn, so it is done once, and only for https."""
    return _trusting_context() if url.startswith("https:") else _distrusting_context()


def proxy_for(url: str) -> str | None:
    """From the usual variables. Never for this machine: the proxy would get its key, and could not reach it."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    is_local = host in ("localhost", "::1") or re.fullmatch(r"127(\.\d+){3}", host)
    return None if is_local or proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
