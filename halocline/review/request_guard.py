"""Keep other web sites away from the local server."""

import re

from flask import Response, abort, request

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")  # any port, since an SSH tunnel may change it
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def check_request_source() -> None:
    """Refuse another host name, as DNS rebinding sends, and any request by another origin except a link to the page."""
    host = request.headers.get("Host", "")
    if not _LOCAL_HOST.fullmatch(host):
        abort(403, "The Host header must be 127.0.0.1 or localhost.")
    is_link = request.path == "/" and request.headers.get("Sec-Fetch-Mode") == "navigate"
    is_other_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_link
    if is_other_site or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        abort(403, "Requests from other origins are refused.")


def add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response
