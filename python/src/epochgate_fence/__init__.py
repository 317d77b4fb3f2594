"""The receiving side of the epochgate protocol, as ASGI middleware."""

from .errors import ConfigError, StoreError
from .middleware import Fence
from .policy import Caller, Capability
from .routes import Route
from .store import bump

__all__ = ["Caller", "Capability", "ConfigError", "Fence", "Route", "StoreError", "bump"]
