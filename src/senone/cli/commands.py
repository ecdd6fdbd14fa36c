"""The sub-commands and their options. Each is imported only when it is run."""

import re
import sys
from pathlib import Path
from typing import Any

from cyclopts import App, CycloptsError, Parameter, convert

from senone import __version__
from senone.errors import SenoneError

_COMMANDS = {
    "demo": "Transcribe, align and train on synthetic speech, in a couple of minutes.",
    "train": "Train a model on a corpus.",
    "transcribe": "Turn speech into words.",
    "serve": "Recognise live audio for Vosk's, Kaldi's or Home Assistant's clients, or in a browser.",
    "align": "Find the times of a transcript's words and phones.",
    "score": "Count the errors of hypotheses against references.",
    "lm": "Estimate, prune, mix or evaluate an n-gram language model.",
    "graph": "Give a trained model a new lexicon or language model.",
    "info": "Say what a model, a corpus or one of Kaldi's files is.",
    "steps": "Run the stand-in for one of Kaldi's scripts.",
}
_USAGE_ERROR = 2

app = App(
    name="senone",
    help="Train speech recognisers, transcribe speech, and align it to text.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for _order, (_name, _summary) in enumerate(_COMMANDS.items()):
    app.command(f"senone.cli.{_name}:{_name}", name=_name, help=_summary, sort_key=_order)


def _is_xconfig(path: Path) -> bool:
    from senone.io.text import read_lines

    return any(re.match(r"input\s.*\bname\s*=", line) for _, line in read_lines(path))


def _with_config(words: list[str]) -> list[str]:
    """Replace `--config FILE` by the file's options, except those that the command line gives too."""
    index = next((i for i, word in enumerate(words) if word.partition("=")[0] == "--config"), None)
    if index is None or words[0] not in _COMMANDS or words[index:] == ["--config"]:
        return words
    from senone.options import flag, read_config

    _, equals, path = words[index].partition("=")
    if not equals:
        path = words[index + 1]
    if not path:
        raise SenoneError("--config needs the name of a file")
    words = words[:index] + words[index + (1 if equals else 2) :]
    if words[0] == "train" and _is_xconfig(Path(path)):
        return _with_config([*words, f"--xconfig={path}"])
    known = {name: argument for argument in app[words[0]].assemble_argument_collection() for name in argument.names}
    given = {word.partition("=")[0] for word in words}
    for name, setting in read_config(Path(path)).items():
        if flag(name) not in known.keys() - {"--config"}:
            raise SenoneError(f"{flag(name)} is not an option of senone {words[0]}", setting.path, setting.line)
        try:
            convert(known[flag(name)].hint, [setting.value])
        except CycloptsError:
            raise SenoneError(f"{flag(name)} can't be {setting.value!r}", setting.path, setting.line) from None
        if flag(name) not in given:
            words.append(f"{flag(name)}={setting.value}")
    return _with_config(words)


def _usage_message(error: CycloptsError) -> str:
    cause: Any = error.__cause__
    if hasattr(cause, "errors"):
        from senone.options import explain

        return explain(cause)
    error.verbose = False
    return str(error)


def run_command(words: list[str]) -> int:
    try:
        return app(_with_config(words), exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        print(f"error: {_usage_message(error)}", file=sys.stderr)
        return _USAGE_ERROR
