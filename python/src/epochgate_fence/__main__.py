"""`python -m epochgate_fence`."""

import argparse
import json
import os
import sys

from .errors import ConfigError, StoreError
from .keys import SigningKey, new_key
from .store import bump


def keygen(name: str) -> None:
    with open(f"{name}.key", "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(new_key())
    with open(f"{name}.jwks.json", "w") as public:
        json.dump({"keys": [SigningKey(f"{name}.key").jwk]}, public)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m epochgate_fence")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("bump", help="raise the epoch, and print it").add_argument("store", help="the fence's store")
    commands.add_parser("keygen", help="write NAME.key and NAME.jwks.json").add_argument("name")
    arguments = parser.parse_args()
    try:
        if arguments.command == "bump":
            print(bump(arguments.store))
        else:
            keygen(arguments.name)
    except (ConfigError, StoreError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
