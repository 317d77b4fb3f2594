"""From a path to the capabilities that a request may claim."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import combinations
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import unquote

from . import rpc
from .errors import ConfigError, Rejected, WrongMethod
from .exchange import Exchange
from .names import wire_name

PLAIN = re.compile(r"/|(/[^/\s%;?#*{}]+)+/?")
TRICKY = re.compile(r"[\x00-\x1f\x7f\\]|/\.\.?(?:[/;]|$)")
METHOD = re.compile(r"[A-Z0-9!#$%&'*+.^_`|~-]+")
MAX_WRAPPERS = 64
CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
OAUTH = "/.well-known/oauth-protected-resource"


@dataclass(frozen=True)
class Route:
    """For `http`, a prefix of whole segments. For `mcp` and `a2a`, the path where the server speaks that protocol.

    `capability` is what a dispatch must claim, or a list of what it may claim. On an `mcp` route, the default is the
    tool's name. With `gated=False`, any caller that is not denied passes without a stamp. `methods` are the only HTTP
    methods that it takes, and routes may share a path if theirs do not overlap.
    """

    path: str
    _: KW_ONLY
    protocol: Literal["http", "a2a", "mcp"] = "http"
    capability: str | Sequence[str] = ()
    gated: bool = True
    methods: Collection[str] | None = None


class Dispatch(NamedTuple):
    routed: Collection[str]


class Pass(NamedTuple):
    served: Collection[str] | None
    """Empty if any capability counts, and None if the caller needs none."""


class Entry(NamedTuple):
    prefix: str
    protocol: str
    capabilities: tuple[str, ...]
    gated: bool
    methods: tuple[str, ...] = ()
    """Empty for all."""

    def allows(self, verb: str) -> bool:
        return not self.methods or verb in self.methods


METADATA = Entry("", "metadata", (), gated=True)


class Routes:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = sorted(entries, key=lambda it: (-len(it.prefix), it))
        self._by_prefix: dict[str, list[Entry]] = {}
        for entry in self.entries:
            self._by_prefix.setdefault(entry.prefix + "/", []).append(entry)
        self._loose = {_loosen(prefix) + "/": prefix for prefix in self._by_prefix}
        agents = [entry.prefix for entry in self.entries if entry.protocol == "a2a"]
        self._cards = {prefix + card for agent in agents for prefix in ("", agent) for card in CARDS}
        self._has_mcp = any(entry.protocol == "mcp" for entry in self.entries)

    @classmethod
    def checked(cls, routes: Sequence[Route], declared: Collection[str]) -> Self:
        table = cls(_entry(route, declared) for route in routes)
        if len(table._loose) < len(table._by_prefix):
            raise ConfigError("two routes have paths that differ only in case")
        for prefix, entries in table._by_prefix.items():
            for one, other in combinations(entries, 2):
                if not one.methods or any(map(other.allows, one.methods)):
                    raise ConfigError(f"two routes have the same path {prefix}; give them different `methods`")
        return table

    @classmethod
    def from_json(cls, entries: Iterable[Any]) -> Self:
        return cls(Entry(at, protocol, (*names,), gated, (*verbs,)) for at, protocol, names, gated, verbs in entries)

    def find(self, verb: str, path: str) -> Entry | None:
        inside = path + "/"
        prefix = next((prefix for prefix in self._by_prefix if inside.startswith(prefix)), "")
        # An application that is lax about spelling must not run one route's work under another's capability.
        loose = _loosen(path) + "/"
        if prefix and prefix != next((it for start, it in self._loose.items() if loose.startswith(start)), None):
            raise _ambiguous()
        is_metadata = path in self._cards or self._has_mcp and inside.startswith(f"{OAUTH}/")
        # A route that was written for such a path has the last word.
        if is_metadata and verb == "GET" and "/.well-known" not in prefix:
            return METADATA
        if not prefix:
            return None
        for entry in self._by_prefix[prefix]:
            if entry.allows(verb):
                return entry
        raise WrongMethod(*(method for entry in self._by_prefix[prefix] for method in entry.methods))


async def classify(entry: Entry | None, request: Exchange, path: str) -> Dispatch | Pass:
    verb, headers = request.scope["method"], request.headers
    if entry is None:
        return Dispatch(())
    if entry is METADATA:
        await request.read(0)
        return Pass(())
    if not entry.gated:
        return Pass(None)
    rest = path[len(entry.prefix) :].removesuffix("/")
    if entry.protocol == "mcp":
        if rest:
            return Dispatch(())
        if name := await rpc.mcp_dispatch(verb, headers, await request.read(request.max_body)):
            return Dispatch(entry.capabilities or (name,))
        return Pass(entry.capabilities)
    if entry.protocol == "a2a":
        if not rpc.A2A_PATHS.fullmatch(rest):
            return Dispatch(())
        body = await request.read(request.max_body)
        if not await rpc.is_a2a_dispatch(verb, entry.prefix, rest, headers, body):
            return Pass(entry.capabilities)
    return Dispatch(entry.capabilities)


def local_path(path: str, raw_path: bytes, root_path: str) -> str:
    """The path that the application routes by: decoded, and below the point where it is mounted."""
    again = unquote(path)
    has_slash = b"%2f" in raw_path.lower() or again.count("/") != path.count("/")
    if has_slash or not path.startswith("/") or TRICKY.search(again):
        raise _ambiguous()
    if root_path and f"{path}/".startswith(f"{root_path}/"):
        return path[len(root_path) :] or "/"
    return path


def own_root_path(app: object) -> str:
    """The `root_path` that FastAPI puts in place of the server's. Middleware keeps what it wraps in `app`."""
    for _ in range(MAX_WRAPPERS):
        if isinstance(root_path := getattr(app, "root_path", None), str) and root_path:
            return root_path
        app = getattr(app, "app", None)
    return ""


def _ambiguous() -> Rejected:
    return Rejected(400, "ambiguous_path", "The path could reach another route than it names; send it in plain form.")


def _loosen(path: str) -> str:
    segments = (segment.partition(";")[0] for segment in unquote(path).casefold().split("/"))
    return "".join(f"/{segment}" for segment in segments if segment)


def _entry(route: Route, declared: Collection[str]) -> Entry:
    if not isinstance(route, Route):
        raise ConfigError(f"the route {route!r} must be a Route, such as Route('/mcp', protocol='mcp')")
    where = f"the route {route.path}"
    if not PLAIN.fullmatch(route.path) or TRICKY.search(route.path):
        raise ConfigError(f"{where} must be a plain path that starts with /, without wildcards or escapes")
    if route.protocol not in ("http", "a2a", "mcp"):
        raise ConfigError(f"{where} has the protocol {route.protocol!r}; choose http, a2a or mcp")
    names = [route.capability] if isinstance(route.capability, str) else route.capability
    for name in names:
        if wire_name(name) not in declared:
            raise ConfigError(f"{where} names {name!r}, which is not in `capabilities`")
    if not route.gated and (names or route.protocol != "http"):
        raise ConfigError(f"{where} is not gated, so it takes no capability or protocol")
    if route.gated and not names and route.protocol != "mcp":
        raise ConfigError(f"{where} needs a capability, or gated=False")
    capabilities = tuple(wire_name(it) or it for it in names)
    return Entry(route.path.removesuffix("/"), route.protocol, capabilities, route.gated, _methods(route, where))


def _methods(route: Route, where: str) -> tuple[str, ...]:
    if route.methods is None:
        return ()
    if isinstance(route.methods, Collection) and not isinstance(route.methods, str):
        methods = {it.strip().upper() if isinstance(it, str) else "" for it in route.methods}
        if methods and all(map(METHOD.fullmatch, methods)):
            return tuple(sorted(methods))
    raise ConfigError(f"{where} needs a list for `methods`, such as ['GET', 'POST'], or None to allow all")
