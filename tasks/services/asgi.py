"""Serve an ASGI application on an inherited socket, optionally behind a password."""

import base64
import hmac
import socket

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def serve_application(application: ASGIApp, listener_descriptor: int) -> None:
    """Serve `application` on the listening socket `listener_descriptor` until SIGTERM."""
    server = uvicorn.Server(uvicorn.Config(application, log_level="warning"))
    server.run([socket.socket(fileno=listener_descriptor)])


class BasicAuthMiddleware:
    """Require HTTP basic authentication and the server's own origin on all paths but /health.

    MLflow's own `basic-auth` application needs an extra package and a user database, which a
    server with one user can do without.
    """

    def __init__(self, application: ASGIApp, username: str, password: str) -> None:
        self._application = application
        self._authorization = b"Basic " + base64.b64encode(f"{username}:{password}".encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_public = scope["type"] == "lifespan" or scope["path"] == "/health"
        error_response = None if is_public else self._validate_headers(Headers(scope=scope))
        await (error_response or self._application)(scope, receive, send)

    def _validate_headers(self, headers: Headers) -> JSONResponse | None:
        """Return the error response for a request with `headers`, or None if it is authorized."""
        # A browser adds its cached password to requests from any page, such as one that another
        # user serves on another loopback port.
        own_origin = f"http://{headers.get('host')}"
        if headers.get("origin", own_origin) != own_origin:
            message = "Cross-origin requests are not allowed."
            return JSONResponse({"error_code": "PERMISSION_DENIED", "message": message}, 403)
        received = headers.get("authorization", "").encode("latin-1")
        if hmac.compare_digest(received, self._authorization):
            return None
        message = 'This server requires its password. Run: eval "$(vpp env)"'
        challenge = {"WWW-Authenticate": 'Basic realm="vpp"'}
        return JSONResponse({"error_code": "UNAUTHENTICATED", "message": message}, 401, challenge)
