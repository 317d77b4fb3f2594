"""What the workers share: the settings of the last start, and every grant that a start has taken away.

An old program that starts again looks like a policy that was edited back, so only an operator restores a grant.
"""

import hashlib
import json
import secrets
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

WORDS = {
    "caller": "the caller {0}",
    "converged caller": "the state CONVERGED of the caller {0}",
    "capability": "the capability {0}",
    "converged capability": "the state CONVERGED of the capability {0}",
    "use": "the use of {0} by {1}",
    "key": "the key {1} of {0}",
}


class Grant(NamedTuple):
    kind: str
    name: str
    holder: str = ""

    def __str__(self) -> str:
        return WORDS[self.kind].format(self.name, self.holder)


@dataclass(frozen=True)
class Settings:
    """A worker's checked arguments, as JSON values."""

    org: str
    signing_kid: str
    bundle_ttl: int
    routes: list[Any]
    callers: dict[str, str]
    """The state of each."""
    capabilities: dict[str, dict[str, Any]]
    """The `callers`, `state` and `terms` of each."""
    keys: dict[str, list[str] | None]
    """For each caller, the fingerprints of its keys or of their URL. None if its file cannot be read."""

    def grants(self) -> set[Grant]:
        grants = {Grant("key", org, key) for org, keys in self.keys.items() for key in keys or ()}
        for org, state in self.callers.items():
            grants.update(_grants_of_state("caller", org, state))
        for name, capability in self.capabilities.items():
            grants.update(_grants_of_state("capability", name, capability["state"]))
            grants.update(Grant("use", name, org) for org in capability["callers"])
        return grants


@dataclass(frozen=True)
class Record:
    store_id: str
    """Tells a store that was put back from one that knows nothing of the withdrawn grants."""
    settings: Settings
    withdrawn: frozenset[Grant]

    @classmethod
    def first(cls, settings: Settings) -> Self:
        return cls(secrets.token_hex(16), settings, frozenset())

    @classmethod
    def parse(cls, text: str) -> Self:
        store_id, settings, withdrawn = json.loads(text)
        return cls(store_id, Settings(**settings), frozenset(Grant(*grant) for grant in withdrawn))

    def text(self) -> str:
        return json.dumps([self.store_id, vars(self.settings), sorted(self.withdrawn)])

    def after_start(self, settings: Settings) -> Self:
        # A file that cannot be read withdraws nothing.
        keys = {org: self.settings.keys.get(org) if keys is None else keys for org, keys in settings.keys.items()}
        settings = replace(settings, keys=keys)
        return replace(self, settings=settings, withdrawn=self.withdrawn | (self.settings.grants() - settings.grants()))

    def after_publishing(self) -> Self:
        return replace(self, withdrawn=self.withdrawn - self.settings.grants())

    def withheld(self) -> list[Grant]:
        """What the last start asked for in vain."""
        return sorted(self.withdrawn & self.settings.grants())

    def in_force(self) -> Settings:
        """The settings less the withdrawn grants. Keys are left out: workers read them from their sources."""
        callers = {org: self._state("caller", org, state) for org, state in self.settings.callers.items()}
        capabilities = {
            name: {
                "callers": [org for org in capability["callers"] if Grant("use", name, org) not in self.withdrawn],
                "state": self._state("capability", name, capability["state"]),
                "terms": capability["terms"],
            }
            for name, capability in self.settings.capabilities.items()
        }
        return replace(self.settings, callers=callers, capabilities=capabilities, keys={})

    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(json.dumps(vars(self.in_force()), sort_keys=True).encode()).hexdigest()}"

    def _state(self, kind: str, name: str, asked: str) -> str:
        if Grant(kind, name) in self.withdrawn:
            return "DENIED"
        return "PENDING" if asked == "CONVERGED" and Grant(f"converged {kind}", name) in self.withdrawn else asked


def _grants_of_state(kind: str, name: str, state: str) -> list[Grant]:
    if state == "DENIED":
        return []
    return [Grant(kind, name), Grant(f"converged {kind}", name)] if state == "CONVERGED" else [Grant(kind, name)]
