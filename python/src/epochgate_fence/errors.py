"""What can go wrong."""


class ConfigError(ValueError):
    """An argument of the fence, or a file that it names, cannot be used."""


class StoreError(Exception):
    """The epoch cannot be read or stored."""


class Rejected(Exception):
    """A request that gets this answer and does not reach the application."""

    def __init__(self, status: int, reason: str, detail: str, **members: object) -> None:
        super().__init__(detail)
        self.status, self.reason = status, reason
        self.problem = {"status": status, "reason": reason, "detail": detail, "dispatched": "no", **members}
        self.headers: list[tuple[bytes, bytes]] = []


class Refused(Rejected):
    """One of the protocol's refusals, which `Federation-Refused` names."""

    def __init__(self, reason: str, detail: str, **members: object) -> None:
        super().__init__(STATUSES[reason], reason, detail, **members)
        self.headers.append((b"federation-refused", reason.encode()))


class WrongMethod(Rejected):
    def __init__(self, *allowed: str) -> None:
        super().__init__(405, "method_not_allowed", f"This endpoint takes {' or '.join(allowed)}.")
        self.headers.append((b"allow", ", ".join(allowed).encode()))


STATUSES = {"unauthenticated": 401, "stale": 412, "unrouted": 403, "denied": 403, "pending": 428, "unavailable": 503}
