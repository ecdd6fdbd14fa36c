"""Typed, frozen options, and Kaldi's config files of `--name=value` lines."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from senone.errors import SenoneError
from senone.io.text import MEGABYTE, read_lines, write_lines

LARGEST_CONFIG = MEGABYTE

_COMMENT = re.compile(r"(?<!\S)#.*")
_SETTING = re.compile(r"(?:--)?(?P<name>[\w.][\w.-]*+)(?:(?:\s*+=\s*+|\s++)(?P<value>.*?)|#.*)?;?")


class Setting(NamedTuple):
    """One line of a config file."""

    value: str
    path: Path | None
    line: int | None


def parse_settings(items: Iterable[tuple[int | None, str]], path: Path | None = None) -> dict[str, Setting]:
    """Each `--name=value` (programs) or `name=value` (scripts), by `snake_case` name."""
    settings = {}
    for number, text in items:
        match = _SETTING.fullmatch(text)
        if not match:
            raise SenoneError(f"expected --name=value, found {text[:60]!r}", path, number)
        value = "true" if match["value"] is None else match["value"].strip("\"'")
        settings[match["name"].replace("-", "_")] = Setting(value, path, number)
    return settings


def read_config(path: Path) -> dict[str, Setting]:
    """A file with one setting on each line, and comments after `#`."""
    lines = ((number, _COMMENT.sub("", line).rstrip()) for number, line in read_lines(path, LARGEST_CONFIG))
    return parse_settings((line for line in lines if line[1]), path)


def read_option_words(path: Path) -> dict[str, Setting]:
    """A file such as `splice_opts`, whose settings are parted by spaces."""
    return parse_settings(
        ((number, word) for number, line in read_lines(path) for word in _COMMENT.sub("", line).split()), path
    )


def _spelled(values: Mapping[str, object]) -> list[str]:
    def spell(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".0")

    return [f"{flag(name)}={spell(value)}" for name, value in values.items()]


def write_config(path: Path, values: Mapping[str, object]) -> None:
    write_lines(path, _spelled(values))


def option_words(options: "Options", all: bool = False) -> str:
    return " ".join(_spelled(options.model_dump(exclude_defaults=not all)))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Options(BaseModel):
    """Base of all option sets. A name that is not a field is refused, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Build from plain values or `Setting`s, with a `SenoneError` for a bad one."""
        try:
            return cls(**{name: v.value if isinstance(v, Setting) else v for name, v in values.items()})
        except ValidationError as error:
            location = error.errors()[0]["loc"]
            name = str(location[0]) if location else ""
            place = values.get(name, next(iter(values.values()), None))
            if not isinstance(place, Setting):
                raise SenoneError(explain(error)) from None
            # To Kaldi any `#` starts a comment. Here one that is glued to a value may be part of it, as in a path.
            if name in values and place.path and "#" in place.value:
                return cls.checked({**values, name: place._replace(value=place.value.partition("#")[0])})
            raise SenoneError(explain(error), place.path, place.line if location else None) from None

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> Self:
        """Build from those of `settings` that are this class's, where several classes share one file."""
        return cls.checked({name: value for name, value in settings.items() if name in cls.model_fields})

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.checked(read_config(path))

    def write(self, path: Path, always: Iterable[str] = ()) -> None:
        """Write the values that differ from the defaults, and those named in `always`."""
        write_config(path, self.model_dump(exclude_defaults=True) | self.model_dump(include=set(always)))

    def but(self, **changes: Any) -> Self:
        return self.checked(dict(self) | changes)


def _split_options(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    settings = re.split(r"\s+(?=--)", value.strip()) if value.strip() else []  # `--a=1 --b 2`
    return {name: setting.value for name, setting in parse_settings((None, text) for text in settings).items()}


Words = BeforeValidator(_split_options)
"""Marks a set of options that may be given as one string, such as `--beam=10 --retry-beam=40`."""
Numbers = BeforeValidator(lambda value: re.findall(r"[^\s,:]+", value) if isinstance(value, str) else value)
"""Marks a tuple that may be given as one string, such as `10 20 30`."""


def explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    name = flag(".".join(map(str, fault["loc"])))
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        return f"{name} is required"
    if fault["type"] == "extra_forbidden":
        return f"{name} is not a supported option"
    return f"{name}={str(fault['input'])[:200]}: {message[0].lower()}{message[1:]}" if fault["loc"] else message
