"""The store's policy, in the form that judges requests. It is made once for each record."""

from .grants import Grant, Record
from .policy import Capability, Policy
from .routes import Routes


class InForce:
    def __init__(self, record: Record) -> None:
        settings = record.in_force()
        self.record = record
        self.org, self.signing_kid, self.bundle_ttl = settings.org, settings.signing_kid, settings.bundle_ttl
        self.routes = Routes.from_json(settings.routes)
        capabilities = {
            name: Capability(frozenset(it["callers"]), it["state"], it["terms"])
            for name, it in settings.capabilities.items()
        }
        self.policy = Policy(settings.callers, capabilities)

    def has_withdrawn_key(self, org: str, fingerprint: str) -> bool:
        return Grant("key", org, fingerprint) in self.record.withdrawn
