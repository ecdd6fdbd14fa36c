"""Descriptors: the expressions, such as `Append(Offset(x, -1), x)`, that say what a node's input is."""

import re
from typing import NamedTuple

from senone.errors import SenoneError

_TOKEN = re.compile(r"[(),]|[^\s(),]+")
_DEEPEST = 50
# How many arguments each function takes; None for any number.
_ARITIES = {
    "Append": None,
    "Sum": None,
    "Offset": (2, 3),
    "Scale": (2,),
    "Round": (2,),
    "ReplaceIndex": (3,),
    "IfDefined": (1,),
    "Failover": (2,),
    "Const": (2,),
}


class Call(NamedTuple):
    function: str
    args: tuple["Descriptor", ...]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.args))})"


Descriptor = Call | str
"""A string is a node's name or a number."""


def call(function: str, *args: Descriptor | float) -> Call:
    return Call(function, tuple(arg if isinstance(arg, Call) else str(arg) for arg in args))


def parse_descriptor(text: str) -> Descriptor:
    tokens = _TOKEN.findall(text)[::-1]
    malformed = SenoneError(f"malformed descriptor: {text[:200]}")

    def parse(depth: int) -> Descriptor:
        if not tokens or tokens[-1] in "()," or depth > _DEEPEST:
            raise malformed
        name = tokens.pop()
        if tokens[-1:] != ["("]:
            return name
        if name not in _ARITIES:
            raise SenoneError(f"the descriptor {name[:40]} is not supported")
        args: list[Descriptor] = []
        while tokens and tokens.pop() == ("," if args else "("):
            args.append(parse(depth + 1))
            if tokens[-1:] == [")"] and len(args) in (_ARITIES[name] or [len(args)]):
                tokens.pop()
                return Call(name, tuple(args))
        raise malformed

    descriptor = parse(0)
    if tokens:
        raise malformed
    return descriptor


def operands(descriptor: Call) -> tuple[Descriptor, ...]:
    """The arguments that are descriptors themselves, not numbers."""
    if descriptor.function in ("Append", "Sum", "Failover"):
        return descriptor.args
    return {"Scale": descriptor.args[1:], "Const": ()}.get(descriptor.function, descriptor.args[:1])


def names_in(descriptor: Descriptor) -> set[str]:
    if isinstance(descriptor, str):
        return {descriptor}
    return {name for part in operands(descriptor) for name in names_in(part)}
