"""The examples in the README and in docs/ work.

Each page's `sh` and `python` blocks run in order, in a folder of their own that has the files they name. A comment that
begins `# needs` says what a test lacks: the line that it ends is not run, nor is the rest of a block where it stands
alone. Such lines are still parsed. To be quick, networks train for one pass and `serve` does not listen.
"""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from functools import partial
from itertools import groupby, takewhile
from pathlib import Path

import pytest
from manual import Material

import senone
from senone.cli.commands import app
from senone.cli.main import run
from senone.runtime.progress import log
from senone.training.sizes import Sizes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "src/senone/english/README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
NEEDS = re.compile(r"# needs .*")
TOOLS = {"cat", "cp", "echo", "mkdir", "printf"}
TINY = {"tdnnf_epochs": 1, "epochs": 1, "fine_tuning_epochs": 1, "tanh_epochs": 1, "tdnnf_width": 32, "tdnnf_layers": 1}


def blocks(page):
    found = FENCE.findall(page.read_text("utf-8"))
    return [(language, re.sub(f"(?m)^{indent}", "", code)) for indent, language, code in found]


def parted(code):
    """The lines that can run, and those that can't."""
    lines = code.replace("\\\n", " ").splitlines()
    head = list(takewhile(lambda line: not NEEDS.match(line), lines))
    return [line for line in head if not NEEDS.search(line)], [*filter(NEEDS.search, head), *lines[len(head) :]]


def commands(line):
    """The words of each command of a line, and of each file that one is redirected to."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    return [list(own) for is_sign, own in groupby(words, lambda word: not word.strip("|&;<>()")) if not is_sign]


def check_syntax(words, capsys):
    if words[0] != "steps":
        app.parse_args(words, exit_on_error=False, print_error=False)
        return
    capsys.readouterr()
    assert run([*words[:2], "--help"]) == 0
    assert {word.partition("=")[0] for word in words if word.startswith("--")} <= {*capsys.readouterr().out.split()}


def run_line(line):
    (program, *words), *rest = commands(line)
    is_simple = len(rest) == line.count(" > ") <= 1
    assert program in {"senone", *TOOLS} and is_simple and "://" not in "".join(words), f"give it a `# needs`: {line}"
    if program != "senone":
        subprocess.run(line, shell=True, check=True)
        return
    with ExitStack() as stack:
        for (name,) in rest:
            stack.enter_context(redirect_stdout(stack.enter_context(Path(name).open("w", encoding="utf-8"))))
        assert run(words) == 0, line


def pages_with_code():
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in PAGES if blocks(page)]


@pytest.fixture(scope="module")
def material(speech, cnn_model, tmp_path_factory):
    return Material(speech, cnn_model, tmp_path_factory.mktemp("material"))


@pytest.mark.parametrize("page", pages_with_code())
def test_examples_run(page, material, tmp_path, monkeypatch, request):
    examples = [(language, parted(code)[0]) for language, code in blocks(page) if language in ("sh", "python")]
    arguments = ["example.py", "CORPUS", "LEXICON", "clip.wav", "1"]
    code = "\n".join(line for _, lines in examples for line in lines)
    material.lay_out(" ".join([code, *arguments * ("sys.argv" in code)]), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.setattr("senone.cli.serve.serve_until_signal", lambda *_: None)
    for name, value in TINY.items():
        monkeypatch.setattr(Sizes, name, value)
    request.addfinalizer(partial(log.setLevel, log.level))
    names = {}
    for language, lines in examples:
        if language == "python":
            exec(compile("\n".join(lines), page.name, "exec"), names)
        else:
            for line in filter(commands, lines):
                run_line(line)


@pytest.mark.parametrize("page", pages_with_code())
def test_the_other_examples_parse(page, capsys):
    for language, code in blocks(page):
        if language == "python":
            compile(code, page.name, "exec")
        elif language == "sh":
            for words in (words for line in parted(code)[1] for words in commands(line) if "senone" in words[:-1]):
                check_syntax(words[words.index("senone") + 1 :], capsys)
        else:
            assert not re.search("(?m)^senone ", code), "fence it as sh"


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text("utf-8"))):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", target.read_text("utf-8")).lower())
                anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
                assert anchor in anchors, (page.name, name, anchor)


def test_every_page_and_every_public_name_is_listed():
    readme, interface = (path.read_text("utf-8") for path in (PAGES[0], ROOT / "docs/python.md"))
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in senone.__all__ if f"`senone.{name}" not in interface] == []


def test_help_needs_no_extra():
    code = "import sys; sys.modules['torch'] = None; import pydoc, senone; print(pydoc.render_doc(senone))"
    assert "Transcript" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
