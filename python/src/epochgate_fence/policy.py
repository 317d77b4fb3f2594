"""Who may use what, and the fence's checks."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .database import Stamp
from .errors import ConfigError, Refused
from .keys import File
from .names import ORG, wire_name
from .terms import checked_terms

STATES = ("CONVERGED", "DENIED", "PENDING", "PENDING_RENEGOTIATION", "RENEGOTIATING", "DEGRADED")
DIGITS = re.compile(r"[0-9]{1,15}")


@dataclass(frozen=True)
class Caller:
    """Another organisation. `keys` is its JWKS, as a file or URL."""

    # A URL may hold a secret.
    keys: File = field(repr=False)
    state: str = "CONVERGED"


@dataclass(frozen=True)
class Capability:
    """Work that `callers` may ask for. Each bundle promises `terms`."""

    callers: Collection[str]
    state: str = "CONVERGED"
    terms: Mapping[str, object] = field(default_factory=dict)


class Policy:
    def __init__(self, callers: Mapping[str, str], capabilities: Mapping[str, Capability]) -> None:
        """`callers` has the state of each, and `capabilities` go by their names on the wire."""
        self._callers, self.capabilities = callers, capabilities
        self._listed = {org for capability in capabilities.values() for org in capability.callers}

    def state(self, caller: str, name: str) -> str:
        capability, own = self.capabilities.get(name), self._callers.get(caller, "DENIED")
        if capability is None or caller not in capability.callers or "DENIED" in (own, capability.state):
            return "DENIED"
        return capability.state if own == "CONVERGED" else own

    def check_dispatch(
        self, caller: str, stamp: Stamp, epoch: str, digest: str, claimed: str, routed: Collection[str]
    ) -> None:
        if not DIGITS.fullmatch(epoch) or (int(epoch), digest) != stamp:
            raise Refused("stale", "The request does not carry the current stamp; negotiate again.")
        if claimed not in routed:
            usable = [name for name in routed if self.state(caller, name) != "DENIED"]
            raise Refused("unrouted", "No route gives this request the capability that it claims.", capabilities=usable)
        state = self.state(caller, claimed)
        if state == "DENIED":
            raise Refused("denied", "This caller may not use this capability.")
        if state != "CONVERGED":
            raise Refused("pending", f"The capability is {state} for this caller.")

    def check_pass(self, caller: str, served: Collection[str] | None) -> None:
        """`served` is the route's capabilities, empty if any counts, or None if it is open to every caller."""
        if served:
            listed = any(caller in self.capabilities[name].callers for name in served)
        else:
            listed = served is None or caller in self._listed
        if not listed or self._callers.get(caller, "DENIED") == "DENIED":
            raise Refused("denied", "This caller may not use this route.")


def checked_callers(callers: Mapping[str, Caller]) -> dict[str, str]:
    for org, caller in callers.items():
        check_org(org)
        if not isinstance(caller, Caller):
            raise ConfigError(f"the caller {org} must be a Caller, such as Caller('{org}.jwks.json')")
        _check_state(caller.state, org)
    return {org: caller.state for org, caller in callers.items()}


def checked_capabilities(capabilities: Mapping[str, Capability], callers: Collection[str]) -> dict[str, dict[str, Any]]:
    if len(capabilities) > 10_000:
        raise ConfigError("a directory cannot list more than 10,000 capabilities")
    checked = {}
    for name, capability in capabilities.items():
        if not (wire := wire_name(name)):
            raise ConfigError(f"the capability {name!r} is empty or has a control character")
        if not isinstance(capability, Capability) or isinstance(capability.callers, str):
            raise ConfigError(f"the capability {name} must be a Capability with a list, such as Capability(['org-a'])")
        if unknown := [org for org in capability.callers if org not in callers]:
            raise ConfigError(f"the capability {name} lists {min(unknown)}, which is not in `callers`")
        _check_state(capability.state, name)
        terms = checked_terms(name, capability.terms)
        checked[wire] = {"callers": sorted(set(capability.callers)), "state": capability.state, "terms": terms}
    return checked


def check_org(org: str) -> None:
    if not ORG.fullmatch(org):
        raise ConfigError(f"the organisation {org!r} must be 1 to 64 of a-z 0-9 . _ -, starting with a letter or digit")


def _check_state(state: str, owner: str) -> None:
    if state not in STATES:
        raise ConfigError(f"the state of {owner} is {state!r}, and must be one of {', '.join(STATES)}")
