"""`senone steps`: Kaldi's way of passing options, `--name value`, onto a step's function and its options class."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, get_args, get_type_hints

from senone.errors import SenoneError
from senone.io.locks import locked
from senone.options import Options, flag, option_words, read_config
from senone.runtime.workers import local_workers
from senone.steps.index import STEPS
from senone.steps.placement import Placement
from senone.training.team import assist, is_assistant, leading

_PREFIX_OR_SUFFIX = re.compile(r"^(\./)?(steps|utils)/|\.(sh|py|pl)$")
_SUPPLIED = ("options", "workers", "placement")
_OUTPUTS = ("dir", "out_dir", "ali", "graph", "data")
"""The first of these that a step has is the folder that it writes."""
_IN_TEAMS = ("nnet2/train_tanh", "nnet3/chain/train")


def _step(name: str) -> Callable[..., None]:
    if name not in STEPS:
        raise SenoneError(f"there is no step named {name}: `senone steps` lists them")
    module, _, function = STEPS[name].partition(":")
    return getattr(import_module(f"senone.steps.{module}"), function)


def _usage(name: str, step: Callable[..., None]) -> str:
    parameters = [p for p in inspect.signature(step).parameters.values() if p.name not in _SUPPLIED]
    names = (p.name.upper() if p.default is p.empty else f"[{p.name.upper()}]" for p in parameters)
    return f"senone steps {name} [options] {' '.join(names)}"


def _shown(default: Any) -> str:
    if isinstance(default, Options):
        return f'"{option_words(default, all=True)}"'
    if isinstance(default, tuple):
        return f'"{" ".join(map(str, default))}"'
    if isinstance(default, bool):
        return str(default).lower()
    return "" if default is None else str(default)


def _help(name: str, step: Callable[..., None], kinds: Sequence[type[Options]]) -> str:
    fields = {field.alias or key: field for kind in kinds for key, field in kind.model_fields.items()}
    rows = {flag(key): "(required)" if field.is_required() else _shown(field.default) for key, field in fields.items()}
    rows["--config"] = "FILE"
    listed = "\n".join(f"  {option:31} {default}".rstrip() for option, default in rows.items())
    return f"Usage: {_usage(name, step)}\n\n{inspect.getdoc(step)}\n\nOptions, with their defaults:\n{listed}"


def _split(words: list[str], switches: set[str]) -> tuple[dict[str, Any], list[str]]:
    """The options and the other arguments. A true-or-false option may stand without its value."""
    given: dict[str, Any] = {}
    positional = []
    while words:
        word = words.pop(0)
        if not word.startswith("--"):
            positional.append(word)
            continue
        name, equals, value = word[2:].partition("=")
        name = name.replace("-", "_")
        if not equals and name in switches and words[:1] not in (["true"], ["false"]):
            value = "true"
        elif not equals:
            if not words:
                raise SenoneError(f"{word} needs a value")
            value = words.pop(0)
        given[name] = value
    if config := given.pop("config", None):
        given = read_config(Path(config)) | given
    # As in Kaldi's scripts, an empty value leaves an option unset.
    empty = {name for name, value in given.items() if getattr(value, "value", value) == ""}
    return {name: value for name, value in given.items() if name not in empty or name.endswith("_iters")}, positional


def steps(*words: str) -> int:
    """Run the stand-in for one of Kaldi's scripts."""
    if not words or words[0] in ("--help", "-h"):
        print("Usage: senone steps NAME [options] ARGS...\n")
        print("Each stands in for Kaldi's steps/NAME.sh or utils/NAME.sh:")
        print("\n".join(f"  {name}" for name in STEPS))
        return 0
    name = _PREFIX_OR_SUFFIX.sub("", words[0])
    name = name.removeprefix("data/") if name.removeprefix("data/") in STEPS else name  # Kaldi has links there
    step = _step(name)
    hints, signature = get_type_hints(step), inspect.signature(step)
    kinds = [hints.get("options", Options), Placement]
    if "--help" in words or "-h" in words:
        print(_help(name, step, kinds))
        return 0

    switches = {field.alias or key for key, field in kinds[0].model_fields.items() if isinstance(field.default, bool)}
    given, positional = _split(list(words[1:]), switches)
    placement = Placement.among(given)
    options = kinds[0].checked({key: value for key, value in given.items() if key not in Placement.model_fields})
    parameters = [p for p in signature.parameters.values() if p.name not in _SUPPLIED]
    if not sum(p.default is p.empty for p in parameters) <= len(positional) <= len(parameters):
        raise SenoneError(f"{len(positional)} arguments were given; the usage is: {_usage(name, step)}")
    arguments = {}
    for parameter, word in zip(parameters, positional, strict=False):
        kind = (*get_args(hints[parameter.name]), hints[parameter.name])[0]
        if kind is int and not (word.isdecimal() and int(word) > 0):
            raise SenoneError(f"{parameter.name.upper()} must be a whole number above 0, not {word!r}")
        arguments[parameter.name] = kind(word)
    if name in _IN_TEAMS and is_assistant():
        assist(placement.jobs)
        return 0
    with ExitStack() as stack:
        named, is_shared = arguments | dict(options), "workers" in signature.parameters
        if is_shared or name == "mkgraph":  # the others are over in a moment
            stack.enter_context(locked(out := next(named[key] for key in _OUTPUTS if key in named)))
        workers = stack.enter_context(placement.workers(options, out) if is_shared else local_workers(1))
        workers = stack.enter_context(leading(workers)) if name in _IN_TEAMS else workers
        supplied = {"options": options, "workers": workers, "placement": placement}
        step(**arguments, **{key: value for key, value in supplied.items() if key in signature.parameters})
    return 0
