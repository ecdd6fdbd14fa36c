"""The report of a training run: one HTML page that needs nothing else, and the same figures as an e-mail."""

import io
import os
import smtplib
import ssl
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from email.message import EmailMessage
from html import escape
from itertools import islice
from pathlib import Path

from senone.io.files import write_bytes
from senone.runtime.progress import clock, log
from senone.training.history import History, Iteration

REPORT = "report.html"
_MOST_LISTED = 1000
_MAIL_SECONDS = 60
_PANELS = {
    "LF-MMI objective": ("train", "held_out"),
    "Cross-entropy objective": ("train_xent", "held_out_xent"),
    "Learning rate": ("learning_rate",),
    "Parameter change in an iteration": ("change",),
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2329; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin-top: 2rem }
table { border-collapse: collapse } td { padding: .15rem 1.5rem .15rem 0; overflow-wrap: anywhere }
td:first-child { color: #5b6670 } svg { width: 100%; height: auto }
.bar { background: #1f77b4; height: .7rem; min-width: 1px }
"""


def _table(rows: Iterable[Sequence[str]]) -> str:
    """Its cells are HTML already."""
    return "<table>" + "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n" for row in rows) + "</table>"


def _curves(iterations: list[Iteration]) -> str:
    from matplotlib.figure import Figure

    figure, svg = Figure((10, 6), layout="constrained"), io.StringIO()
    for axes, (title, names) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
        for name, label in zip(names, ("training, with masks", "held out"), strict=False):
            axes.plot([row.passes for row in iterations], [getattr(row, name) for row in iterations], ".-", label=label)
        axes.set(title=title, xlabel="passes over the data")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if len(names) > 1:
            axes.legend(frameon=False)
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]


@dataclass(frozen=True)
class Report:
    title: str
    facts: Mapping[str, object]
    history: History | None = None
    seconds: Mapping[str, float] = field(default_factory=dict)
    """By stage."""
    skipped: Mapping[str, str] = field(default_factory=dict)

    def _summary(self) -> dict[str, str]:
        facts = dict(self.facts)
        if history := self.history:
            final = history.objectives
            facts["Objective"] = f"{final['train']:.4f} in training, {final['held_out']:.4f} held out"
            facts["Cross-entropy"] = f"{final['train_xent']:.3f} in training, {final['held_out_xent']:.3f} held out"
            facts["Steps"] = f"{history.steps}, of which {history.skipped_steps} were not finite and were skipped"
            facts["Models averaged at the end"] = history.combined
        return {name: str(value) for name, value in facts.items()}

    def text(self) -> str:
        lines = [f"# {name}: {value}" for name, value in self._summary().items()]
        if self.history:
            lines.append("\t".join(Iteration._fields))
            lines += ("\t".join(f"{value:.4g}" for value in row) for row in self.history.iterations)
        return "\n".join(lines)

    def html(self) -> str:
        longest = max([1, *self.seconds.values()])
        times = [
            (escape(name), clock(seconds), f'<div class="bar" style="width: {25 * seconds / longest:.1f}rem"></div>')
            for name, seconds in self.seconds.items()
        ]
        listed = [tuple(map(escape, pair)) for pair in islice(self.skipped.items(), _MOST_LISTED)]
        if len(self.skipped) > len(listed):
            listed.append(("…", ""))
        sections = {
            "Network": _curves(self.history.iterations) if self.history and self.history.iterations else "",
            f"Time by stage: {clock(sum(self.seconds.values()))} in all": _table(times),
            f"Skipped utterances: {len(self.skipped)}": _table(listed),
        }
        return (
            '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f"<title>{escape(self.title)}</title><style>{_STYLE}</style><h1>{escape(self.title)}</h1>\n"
            + _table(tuple(map(escape, pair)) for pair in self._summary().items())
            + "".join(f"<h2>{heading}</h2>{body}\n" for heading, body in sections.items() if body)
        )

    def write(self, folder: Path) -> None:
        write_bytes(folder / REPORT, self.html().encode(errors="replace"))

    def mail(self, address: str, server: str | None) -> None:
        """Through `server`, or else the program `mail`. A failure is only a warning."""
        subject = " ".join(self.title.split())
        try:
            if server:
                self._send(address, subject, server)
            else:
                command = ["mail", "-s", subject, address]
                subprocess.run(command, input=self.text().encode(), check=True, timeout=_MAIL_SECONDS)
        except (OSError, OverflowError, subprocess.SubprocessError) as error:
            log.warning("the report could not be mailed through %s: %s", server or "`mail`", error)

    def _send(self, address: str, subject: str, server: str) -> None:
        """`server` is `host` or `host:port`. The connection is encrypted where it can do that."""
        message = EmailMessage()
        message["From"], message["To"], message["Subject"] = address, address, subject
        message.set_content(self.text())
        message.add_attachment(self.html(), "html", filename=REPORT)
        user, password = (os.environ.get(f"SENONE_SMTP_{name}", "") for name in ("USER", "PASSWORD"))
        host, _, port = server.partition(":")
        with smtplib.SMTP(host, int(port or 0), timeout=_MAIL_SECONDS) as connection:
            connection.ehlo()
            if user or connection.has_extn("starttls"):  # a password never travels in the clear
                connection.starttls(context=ssl.create_default_context())
            if user:
                connection.login(user, password)
            connection.send_message(message)
