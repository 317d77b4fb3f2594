"""Who may use what, and the fence's checks."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from .errors import ConfigError, Refused
from .keys import File
from .names import ORG, wire_name
from .store import Stamp

STATES = ("CONVERGED", "DENIED", "PENDING", "PENDING_RENEGOTIATION", "RENEGOTIATING", "DEGRADED")
DIGITS = re.compile(r"[0-9]{1,15}")


@dataclass(frozen=True)
class Caller:
    """Another organisation. `keys` is its JWKS, as a file or URL."""

    keys: File
    state: str = "CONVERGED"


@dataclass(frozen=True)
class Capability:
    """Work that `callers` may ask for. Each bundle promises `terms`."""

    callers: Collection[str]
    state: str = "CONVERGED"
    terms: Mapping[str, object] = field(default_factory=dict)


class Policy:
    def __init__(self, callers: Mapping[str, Caller], capabilities: Mapping[str, Capability]) -> None:
        for org, caller in callers.items():
            check_org(org)
            if not isinstance(caller, Caller):
                raise ConfigError(f"the caller {org} must be a Caller, such as Caller('{org}.jwks.json')")
            _check_state(caller.state, org)
        if len(capabilities) > 10_000:
            raise ConfigError("a directory cannot list more than 10,000 capabilities")
        self.callers = {org: caller.state for org, caller in callers.items()}
        self.capabilities = dict(self._checked(name, capability) for name, capability in capabilities.items())

    def _checked(self, name: str, capability: Capability) -> tuple[str, Capability]:
        if not (wire := wire_name(name)):
            raise ConfigError(f"the capability {name!r} is empty or has a control character")
        if not isinstance(capability, Capability) or isinstance(capability.callers, str):
            raise ConfigError(f"the capability {name} must be a Capability with a list, such as Capability(['org-a'])")
        if unknown := set(capability.callers) - self.callers.keys():
            raise ConfigError(f"the capability {name} lists {min(unknown)}, which is not in `callers`")
        _check_state(capability.state, name)
        try:
            terms = json.dumps(dict(capability.terms), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the terms of {name} are not a JSON object: {error}") from None
        if len(terms) > 32 * 1024:
            raise ConfigError(f"the terms of {name} are over 32 KiB")
        # A copy, since a later change to the arguments would raise no epoch.
        return wire, replace(capability, callers=frozenset(capability.callers), terms=json.loads(terms))

    def identity(self) -> object:
        return self.callers, {name: (sorted(it.callers), it.state, it.terms) for name, it in self.capabilities.items()}

    def state(self, caller: str, name: str) -> str:
        capability, own = self.capabilities.get(name), self.callers[caller]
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
        """`served` is the route's capabilities, or None if it is open to every caller."""
        listed = served is None or any(caller in self.capabilities[name].callers for name in served)
        if not listed or self.callers[caller] == "DENIED":
            raise Refused("denied", "This caller may not use this route.")


def check_org(org: str) -> None:
    if not ORG.fullmatch(org):
        raise ConfigError(f"the organisation {org!r} must be 1 to 64 of a-z 0-9 . _ -, starting with a letter or digit")


def _check_state(state: str, owner: str) -> None:
    if state not in STATES:
        raise ConfigError(f"the state of {owner} is {state!r}, and must be one of {', '.join(STATES)}")
