"""Who may use a server."""

import hmac
import re
import socket
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import parse_qs, unquote, urlsplit

from websockets.http11 import Request

from senone.errors import SenoneError
from senone.options import flag
from senone.server.options import ServerOptions

_PAGE_TOKEN = re.compile(r"\btoken\.([%\w]+)")
_USED_BY = {
    "token": ["vosk"],
    "allow_origin": ["vosk"],
    "allow_anyone": ["kaldi-tcp", "wyoming"],
    "rate": ["vosk", "kaldi-tcp"],
    "produce_time": ["kaldi-tcp"],
    "language": ["wyoming"],
}


def check_options(options: ServerOptions) -> None:
    """Refuse to be open to the network by accident."""
    if options.token and options.protocol != "vosk":
        raise SenoneError(f"{options.protocol} clients can't send a token, so it would protect nothing: unset it")
    for name in options.model_dump(exclude_defaults=True).keys() & _USED_BY.keys():
        if options.protocol not in _USED_BY[name]:
            raise SenoneError(f"{flag(name)} is only for --protocol {' or '.join(_USED_BY[name])}")
    if options.token or options.allow_anyone:
        return
    try:
        addresses = [str(found[4][0]) for found in socket.getaddrinfo(options.host, None)]
    except (OSError, UnicodeError):
        raise SenoneError(f"--host {options.host} is not an address or a known name") from None
    if not all(map(_is_loopback, addresses)):
        need = "a token: set SENONE_TOKEN or give --token"
        if options.protocol != "vosk":
            need = f"--allow-anyone, as {options.protocol} clients can't send a token"
        raise SenoneError(f"other machines could reach {options.host}, so listening there needs {need}")


def objection(request: Request, options: ServerOptions, public: bool) -> tuple[HTTPStatus, str] | None:
    """Why a request is refused, if it is. What is `public` needs no token."""
    hosts, origins = request.headers.get_all("Host"), request.headers.get_all("Origin")
    try:
        (host,) = hosts
        name, query = urlsplit(f"//{host}").hostname or "", urlsplit(request.path).query
    except ValueError:
        return HTTPStatus.BAD_REQUEST, "the request needs one valid Host and a valid path"
    # Any site can point its name at 127.0.0.1, and its pages would then have the server's origin.
    if not (options.token or options.allow_anyone or name == "localhost" or _is_loopback(name)):
        return HTTPStatus.FORBIDDEN, "without a token, the server answers only as localhost or 127.0.0.1"
    allowed = {origin.lower().rstrip("/") for origin in (f"http://{host}", f"https://{host}", *options.allow_origin)}
    if not allowed.issuperset(map(str.lower, origins)):
        return HTTPStatus.FORBIDDEN, "pages from other origins are refused, unless --allow-origin names them"
    if options.token and not public:
        offered, wanted = _token(request, query), options.token.encode(errors="surrogateescape")
        if not hmac.compare_digest(offered.encode(errors="surrogateescape"), wanted):
            ways = "`Authorization: Bearer TOKEN` or `?token=TOKEN`"
            return HTTPStatus.UNAUTHORIZED, f"send the server's token, as {ways}"
    return None


def _token(request: Request, query: str) -> str:
    """A page can set only one header of a WebSocket, its subprotocols. The path would end up in proxies' logs."""
    headers = (value.partition(" ") for value in request.headers.get_all("Authorization"))
    offered = [token for kind, _, token in headers if kind.lower() == "bearer"]
    offered += map(unquote, _PAGE_TOKEN.findall(",".join(request.headers.get_all("Sec-WebSocket-Protocol"))))
    offered += parse_qs(query.replace("+", "%2B")).get("token", [])  # tokens in base64 have plus signs
    return offered[0] if offered else ""


def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False
