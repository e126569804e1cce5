"""Who is calling. This is the one place where a request becomes a tenant."""

from functools import lru_cache
from hashlib import sha256
from urllib.parse import urlsplit

from turnlog.errors import Forbidden, Unauthorized
from turnlog.service.context import Context
from turnlog.service.runtime import Runtime
from turnlog.settings import DEFAULT_TENANT, Scope, is_loopback

_MAY: dict[Scope, tuple[Scope, ...]] = {
    "read": ("read",),
    "write": ("read", "write", "sweep"),
    "sweep": ("sweep",),
}


def require(held: Scope, needed: Scope) -> None:
    if needed not in _MAY[held]:
        raise Forbidden(f"This needs a key with the scope `{needed}`, and yours has `{held}`.")


class Access:
    def __init__(self, runtime: Runtime) -> None:
        grants = runtime.settings.grants()
        contexts = {grant.tenant: runtime.context(grant.tenant) for grant in grants}
        # Looked up by digest, so that the time taken tells nothing about a key.
        self._keys = {
            sha256(grant.key.encode()).digest(): (contexts[grant.tenant], grant.scope)
            for grant in grants
        }
        self._anonymous = None if grants else runtime.context(DEFAULT_TENANT)
        names = runtime.settings.allowed_hosts.lower().split(",")
        self._hosts = frozenset(_host_name(f"//{name.strip()}") for name in names) - {""}

    def identify(self, headers: dict[bytes, bytes]) -> tuple[Context, Scope]:
        if self._anonymous is not None:
            self.check_site(headers)
            return self._anonymous, "write"
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        found = self._keys.get(sha256(key.strip()).digest())
        if found is None or scheme.lower() != b"bearer":
            raise Unauthorized("Send a valid API key as `Authorization: Bearer KEY`.")
        return found

    def check_site(self, headers: dict[bytes, bytes]) -> None:
        """Without keys, only these checks keep a web page from using the service."""
        if self._anonymous is not None:
            _check_site(self._hosts, headers.get(b"host", b"localhost"), headers.get(b"origin"))


@lru_cache(maxsize=64)  # parsing costs more than all the rest of letting a request in
def _check_site(allowed: frozenset[str], host: bytes, origin: bytes | None) -> None:
    name = _host_name("//" + host.decode("latin-1"))
    if not (is_loopback(name) or name in allowed or "*" in allowed):
        raise Forbidden(_foreign("Host"))
    if origin is None or origin.partition(b"://")[2] == host:
        return
    if _host_name(origin.decode("latin-1")) not in allowed:
        raise Forbidden(_foreign("Origin"))


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _foreign(header: str) -> str:
    return (
        f"A service without API keys refuses a foreign {header} header. Add the name to "
        "TURNLOG_ALLOWED_HOSTS, or set TURNLOG_API_KEYS."
    )
