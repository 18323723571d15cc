"""ONNX's regular expressions are RE2's. This gives Python's `re` the same meaning where the two differ."""

from __future__ import annotations

import re
import string

from wgrt import errors
from wgrt.frontend.registry import one_of

_NAMED = re.compile(r"\[:(\^?)([a-z]+):\]")
_ESCAPE_OR_BRACKETS = re.compile(rf"\\.|\[\^?\]?(?:{_NAMED.pattern}|\\.|[^\]])*+\]?")
_NAMED_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "ascii": "".join(map(chr, range(128))),
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": string.ascii_letters + string.digits + string.punctuation,
    "lower": string.ascii_lowercase,
    "print": string.ascii_letters + string.digits + string.punctuation + " ",
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_uppercase,
    "word": string.ascii_letters + string.digits + "_",
    "xdigit": string.hexdigits,
}


def _members(named: re.Match[str]) -> str:
    """What `[:name:]` or `[:^name:]` stands for inside brackets."""
    one_of("a class of characters", named[2], _NAMED_CLASSES)
    members = _NAMED_CLASSES[named[2]]
    if not named[1]:
        return re.escape(members)
    return re.escape("".join(c for c in _NAMED_CLASSES["ascii"] if c not in members)) + r"\x80-\U0010ffff"


def compile_re2(pattern: str) -> re.Pattern[str]:
    r"""In RE2, `\w` and its like know only ASCII, while letters of any script have cases."""
    narrow = re.search(r"(?i)\\[bdsw]", pattern)
    if narrow and re.search(r"\(\?[a-z]*i", pattern) and any(not c.isascii() and c.swapcase() != c for c in pattern):
        raise errors.NotImplemented(f"a pattern with {narrow[0]} cannot ignore the case of letters outside ASCII")
    spelled = _ESCAPE_OR_BRACKETS.sub(lambda found: found[0][0] + _NAMED.sub(_members, found[0][1:]), pattern)
    try:
        return re.compile(spelled, re.ASCII if narrow else 0)
    except re.error as error:
        raise errors.InvalidGraph(f"its pattern is not one that Python's `re` can read: {error}") from None
