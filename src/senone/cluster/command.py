"""Kaldi's `--cmd`: which queue runs the jobs, and what they ask of it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePath

from senone.errors import SenoneError
from senone.io.text import read_lines
from senone.options import flag

LOCAL, SLURM, GRID_ENGINE = "run.pl", "slurm.pl", "queue.pl"

_USUAL_RULES = {
    SLURM: [
        "command sbatch",
        "option mem=* --mem-per-cpu=$0",
        "option time=* --time=$0",
        "option gpu=* --gres=gpu:$0",
    ],
    GRID_ENGINE: [
        "command qsub -V -S /bin/bash",
        "option mem=* -l mem_free=$0,ram_free=$0",
        "option time=* -l h_rt=$0",
        "option gpu=* -l gpu=$0",
        "option num_threads=* -pe smp $0",
    ],
}
_ASKS_FOR_NOTHING = {"mem": "0", "gpu": "0", "num_threads": "1"}
_RULE = re.compile(r"(?P<kind>option|default)\s+(?P<name>[\w-]+)=(?P<value>\S+)\s*(?P<words>.*)")


def _words(text: str, path: Path | None = None, line: int | None = None) -> list[str]:
    """Of `--cmd` itself, or of a line of its rules."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise SenoneError(f"{'' if path else '--cmd '}{text!r}: {str(error).lower()}", path, line) from None


@dataclass(frozen=True)
class Command:
    script: str
    resources: dict[str, str]
    """The options such as `--mem 2G`, which the site's rules put in the queue's own words."""
    others: list[str]
    """Those that go to the queue as they are."""

    @classmethod
    def parse(cls, text: str) -> "Command":
        script, *words = _words(text) or [LOCAL]
        if (script := PurePath(script).name) == "retry.pl":  # lost tasks are always tried again
            return cls.parse(shlex.join(words[2:] if words[:1] == ["--num-tries"] else words))
        if script not in (LOCAL, SLURM, GRID_ENGINE):
            raise SenoneError(
                f"--cmd can be {LOCAL}, {SLURM} or {GRID_ENGINE}, not {script}: "
                "on other systems, start Dask workers yourself and pass --scheduler"
            )
        resources, others = {}, []
        while words:
            word = words.pop(0)
            name, equals, value = word.partition("=")
            if word == "-pe" and len(words) > 1:
                resources["num_threads"] = words[1]
                if script == GRID_ENGINE:
                    others += [word, *words[:2]]
                del words[:2]
            elif word.startswith("--") or word == "-tc":
                if not (equals or words):
                    raise SenoneError(f"{word} in --cmd needs a value")
                key = "max_jobs_run" if word == "-tc" else name[2:].replace("-", "_")
                resources[key] = value if equals else words.pop(0)
            else:
                others.append(word)
        return cls(script, resources, others)

    def number(self, name: str) -> int | None:
        if (value := self.resources.get(name)) is not None and not (value.isdecimal() and int(value) > 0):
            raise SenoneError(f"{flag(name)} in --cmd must be a whole number above 0, not {value!r}")
        return int(value) if value else None

    def submission(self) -> list[str]:
        """The command that submits a job, by the rules in `--config`, or else in `conf/slurm.conf` or `queue.conf`."""
        asked = {name: value for name, value in self.resources.items() if name not in ("config", "max_jobs_run")}
        path = Path(self.resources.get("config", Path("conf", self.script).with_suffix(".conf")))
        has_rules = "config" in self.resources or path.exists()
        command, rules = [], {}
        for number, line in read_lines(path) if has_rules else enumerate(_USUAL_RULES[self.script]):
            if (line := line.partition("#")[0].strip()).startswith("command "):
                command = _words(line, path, number)[1:]
            elif rule := _RULE.fullmatch(line):
                if rule["kind"] == "default":
                    asked.setdefault(rule["name"], rule["value"])
                else:
                    rules[rule["name"], rule["value"]] = _words(rule["words"], path, number)
            elif line:
                expected = "`command ...`, `option name=value ...` or `default name=value`"
                raise SenoneError(f"expected {expected}", path, number)
        if not command:
            raise SenoneError("has no line that starts with `command`", path)

        if self.script == SLURM or "-pe" in self.others:  # Dask asks Slurm for the cores itself
            asked.pop("num_threads", None)
        for name, value in asked.items():
            if (name, value) in rules or _ASKS_FOR_NOTHING.get(name) == value:
                command += rules.get((name, value), [])
            elif (name, "*") in rules:
                command += [word.replace("$0", value) for word in rules[name, "*"]]
            elif self.script == SLURM and not has_rules:
                command.append(f"{flag(name)}={value}")
            else:
                raise SenoneError(f"has no rule for {flag(name)} {value} in --cmd", path)
        return command + self.others
