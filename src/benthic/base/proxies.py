"""Which proxy a URL goes through, by the proxy variables as people really set them."""

import os
import re
import sys
from dataclasses import field
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import quote, unquote, urlsplit

from benthic.base.frozen import frozen

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080}
_SOCKS5 = ("socks", "socks5", "socks5h")  # all three leave the name look-up to the proxy
_ROUTING = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY", "NODE_USE_SYSTEM_CA")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_PADDING = " \t\r\n\"'"


class UnusableProxy(ValueError):
    """A proxy variable that we can't use. The message never quotes it: it may hold a password."""


@frozen
class Proxy:
    scheme: str
    address: str  # host:port
    source: str  # the variable that set it
    login: tuple[str, str] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"the proxy {self.address} ({self.source})"

    @property
    def url(self) -> str:
        """The proxy's URL with its password, so never for a message."""
        userinfo = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return f"{self.scheme}://{userinfo}{self.address}"


def network_variables() -> dict[str, str]:
    """The proxy and certificate variables, for a child process that may run in another folder."""
    variables = {name: value for name, value in os.environ.items() if name.upper() in _ROUTING}
    for name in _CERTIFICATES:
        if paths := os.environ.get(name):
            variables[name] = os.pathsep.join(
                os.path.abspath(path) for path in paths.split(os.pathsep) if path
            )
    return variables


def is_loopback(url: str) -> bool:
    """Whether the URL is sure to stay on this machine. Strict, because security decisions rest on it."""
    host = urlsplit(url).hostname or ""
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def proxy_for(url: str) -> Proxy | None:
    """The proxy for a URL, or None to go direct. Only the variable that the URL needs is parsed."""
    parts = urlsplit(url)
    host = (parts.hostname or "").removesuffix(".")
    if _means_this_machine(host):
        return None
    found = _variable(f"{parts.scheme}_proxy") or _variable("all_proxy") or _system_proxy(parts.scheme, host)
    if not found:
        return None
    exemptions = _variable("no_proxy")
    if exemptions and is_exempt(host, parts.port or _DEFAULT_PORTS.get(parts.scheme), exemptions[1]):
        return None
    return _parse(*found)


def is_exempt(host: str, port: int | None, no_proxy: str) -> bool:
    """Whether a NO_PROXY list covers a host. An entry that makes no sense covers nothing."""
    host = host.lower().removesuffix(".")
    return any(_covers(entry, host, port) for entry in re.findall(r"""[^\s,;"']+""", no_proxy.lower()))


def _covers(entry: str, host: str, port: int | None) -> bool:
    pattern = entry.rpartition("://")[2].removesuffix("/")
    # A bare IPv6 address has colons of its own, so it takes a port only in brackets.
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", pattern):
        if int(with_port[2]) != port:
            return False
        pattern = with_port[1]
    pattern = re.sub(r"[\[\]]", "", pattern)
    if pattern == "*":
        return True
    is_numeric_wildcard = bool(re.fullmatch(r"([0-9]+\.)+\*(\.\*)*", pattern))  # 192.168.*
    if address := _address(host):
        try:
            return address in ip_network(pattern, strict=False)
        except ValueError:
            return is_numeric_wildcard and fnmatchcase(host, pattern)
    domain = pattern.removeprefix("*.").strip(".")
    if not domain or is_numeric_wildcard:
        return False
    return fnmatchcase(host, domain) or fnmatchcase(host, f"*.{domain}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _means_this_machine(host: str) -> bool:
    """Wider than `is_loopback`: a proxy would take any of these for itself."""
    if address := _address(host):
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def _variable(name: str) -> tuple[str, str] | None:
    """The spelling that is set, and its value. Lower case wins, as it does in curl."""
    for spelling in (name, name.upper()):
        if value := os.environ.get(spelling, "").strip(_PADDING):
            return spelling, value
    return None


def _system_proxy(scheme: str, host: str) -> tuple[str, str] | None:
    if sys.platform == "darwin":
        from urllib.request import getproxies, proxy_bypass

        if (value := getproxies().get(scheme, "").strip(_PADDING)) and not proxy_bypass(host):
            return "System Settings", value
    return None


def _parse(source: str, value: str) -> Proxy:
    prefix = re.match(r"(\w+)://", value)
    scheme = prefix[1].lower() if prefix else "http"
    scheme = "socks5" if scheme in _SOCKS5 else scheme
    if scheme not in _DEFAULT_PORTS:
        raise UnusableProxy(
            f"{source} names a proxy of the kind {scheme}://, which isn't supported. "
            "Use http://, https:// or socks5://."
        )
    # Split here, because a URL parser trips on a password with an unescaped @, / or #.
    userinfo, _, place = value[prefix.end() if prefix else 0 :].rpartition("@")
    found = re.fullmatch(
        r"([\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?(/.*)?", place
    )
    port = int(found[2] or _DEFAULT_PORTS[scheme]) if found else 0
    if not (found and 0 < port <= 65535):
        raise UnusableProxy(
            f"{source} isn't a proxy's address. Write it as http://proxy.example.com:3128, or unset it."
        )
    user, _, password = userinfo.partition(":")
    login = (unquote(user), unquote(password)) if userinfo else None
    return Proxy(scheme, f"{found[1]}:{port}", source, login)
