import datetime
import functools

import pytest

from epochgate_fence import Capability, ConfigError


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 0)


def promising(site, term):
    return site.worker(capabilities={"x": Capability(["org-a"], terms={"term": term})}, routes=[])


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (datetime.date(2030, 1, 1), "date"),
        (2**53 + 1, "would round 9007199254740993"),
        ([-(10**400)], "too large"),
        (nested(126), "32 levels"),
        (nested(2000), "32 levels"),
        ({1: "a", "1": "b"}, "two keys"),
        ("\ud800", "surrogate"),
    ],
    ids=["a date", "rounded", "huge", "deep", "very deep", "keys that meet", "half a character"],
)
def test_a_term_that_callers_would_not_read_as_written_is_refused(site, term, cause):
    with pytest.raises(ConfigError, match=f"the terms of x .*{cause}"):
        promising(site, term)


def test_terms_are_signed_as_written(site):
    term = {"text": "नमस्ते สวัสดี می\u200cخواهم " * 400, "numbers": [2**53, 10**18, 0.1, True], "deep": nested(30)}
    site.fence = promising(site, term)
    assert site.bundle()["terms"] == {"term": term}
    assert len(site.negotiate().body) < 64 * 1024
