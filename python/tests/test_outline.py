import asyncio
import json
import random

from epochgate_fence import outline
from epochgate_fence.errors import Rejected

TEXTS = ["params", "name", "", ",", '"', "\\", '\\"', "],{", "é,天", "a" * 40]


def value(chance, depth):
    kind = chance.randrange(4 if depth else 2)
    if kind < 2:
        return chance.choice([0, -1.5e3, None, True] if kind else TEXTS)
    return [value(chance, depth - 1) for _ in range(chance.randrange(4))] if kind == 2 else members(chance, depth - 1)


def members(chance, depth):
    return {chance.choice(TEXTS): value(chance, depth) for _ in range(chance.randrange(4))}


def body(chance):
    """Two in three have a byte changed, added or lost."""
    document = members(chance, 2) | {"params": members(chance, 3)} | members(chance, 2)
    text = bytearray(json.dumps(document, ensure_ascii=False, indent=chance.choice([None, 0])).encode())
    for _ in range(chance.randrange(3)):
        place = chance.randrange(len(text) + 1)
        text[place : place + chance.randrange(2)] = chance.choice([b"", *(bytes([it]) for it in b',:"\\[]{}0 ')])
    return bytes(text)


def decoded_whole(text):
    def shallow(pairs):
        return [(key, it if isinstance(it, str) else None) for key, it in pairs]

    try:
        pairs = json.loads(text.decode(), object_pairs_hook=tuple)
    except ValueError:
        return None
    params = [pair for key, it in pairs if key == "params" and isinstance(it, tuple) for pair in it]
    return shallow(pairs), shallow(params)


def test_pieces_of_any_size_read_as_the_whole_does(monkeypatch):
    async def in_pieces(text):
        try:
            return await outline.read_outline(text)
        except Rejected:
            return None

    async def main():
        chance, valid = random.Random(1), 0
        for _ in range(3000):
            text = body(chance)
            expected = decoded_whole(text)
            valid += expected is not None
            for size in 1, chance.randrange(2, 60):
                monkeypatch.setattr(outline, "PIECE", size)
                assert await in_pieces(text) == expected, (size, text)
        assert 1000 < valid < 2000

    asyncio.run(main())
