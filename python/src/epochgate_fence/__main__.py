"""`python -m epochgate_fence`."""

import argparse
import json
import logging
import sys
from pathlib import Path

from .errors import ConfigError, StoreError
from .files import write_whole
from .keys import SigningKey, new_key
from .store import bump


def keygen(name: str) -> None:
    private, public = Path(f"{name}.key"), Path(f"{name}.jwks.json")
    for path in private, public:
        if path.exists():
            raise ConfigError(f"{path} exists; move it away, or choose another name")
    write_whole(private, new_key(), 0o600, replace=False)
    try:
        write_whole(public, json.dumps({"keys": [SigningKey(private).jwk]}).encode(), 0o644, replace=False)
    except BaseException:
        # Half a pair would stop the next try.
        private.unlink()
        raise


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m epochgate_fence")
    commands = parser.add_subparsers(dest="command", required=True)
    bumping = commands.add_parser("bump", help="raise the epoch, and print it")
    bumping.add_argument("store", help="the fence's store")
    bumping.add_argument("--publish", action="store_true", help="also restore the grants that the last start asked for")
    commands.add_parser("keygen", help="write NAME.key and NAME.jwks.json").add_argument("name")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        if arguments.command == "bump":
            print(bump(arguments.store, publish=arguments.publish))
        else:
            keygen(arguments.name)
    except (ConfigError, StoreError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
