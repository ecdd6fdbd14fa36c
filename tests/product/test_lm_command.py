import gzip
import lzma
import re

import pytest
from support import refusal, senone, write, write_audio

from senone.lang.ngram import NgramModel

CLEAN = "the cat sat\nthe dog sat\nit's the well known cat\nthe dog\n"
TYPED = "\ufeffThe cat sat.\r\n\r\n<s> the\tdog\u00a0sat </S>\r\n* * *\r\n“it\u2019s the well-known cat!”\r\nthe dog"
OTHER = "a ship sails\nthe ship sinks\na ship sinks\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {"clean.txt": CLEAN, "typed.txt": TYPED, "other.txt": OTHER}.items():
        write(tmp_path / name, content)


@pytest.fixture
def built(tmp_path):
    """A function from arguments to each n-gram's probability in the model that they make."""

    def run(*words):
        senone("lm", *words, "--out", "out.arpa")
        model = NgramModel.read(tmp_path / "out.arpa")
        return {
            " ".join(model.vocabulary[word] for word in ngram): 10 ** float(log_prob)
            for ngrams in model.orders
            for ngram, log_prob in zip(ngrams.words, ngrams.log_probs, strict=True)
        }

    return run


def test_every_form_of_a_text_gives_the_same_model(tmp_path, built):
    write(tmp_path / "a.gz", gzip.compress(CLEAN.encode()))
    write(tmp_path / "a.txt.xz", lzma.compress(CLEAN.encode()))
    lines = list(enumerate(CLEAN.splitlines()))
    write(tmp_path / "data/text", "".join(f"u{n} {line}\n" for n, line in lines))
    write(tmp_path / "data/utt2spk", "".join(f"u{n} s\n" for n, _ in lines))
    for n, line in lines:
        write(write_audio(tmp_path / f"corpus/{n}.wav").with_suffix(".lab"), line)
    expected = built("clean.txt")
    assert "well known cat" in expected
    for name in ("typed.txt", "a.gz", "a.txt.xz", "data", "data/text", "corpus"):
        assert built(name) == expected, name


def test_exact_tokens(built):
    assert {"<s> The cat", "sat. </s>", "* * *", "<s> the dog"} <= built("typed.txt", "--exact").keys()


def test_a_closed_vocabulary(tmp_path, built):
    write(tmp_path / "lexicon", "THE DH AH\nCAT K AE T\nWELL-KNOWN W N\nSAT S AE T\nEMU IY M UW\n<UNK> SPN\n")
    closed, kept = (built("typed.txt", "--vocabulary", "lexicon", *more) for more in ([], ["--keep-unknown"]))
    assert {key for key in closed if " " not in key} == {
        "<s>",
        "</s>",
        "<UNK>",
        "THE",
        "CAT",
        "WELL-KNOWN",
        "SAT",
        "EMU",
    }
    assert closed["<UNK>"] == closed["EMU"] > 0
    assert {"THE WELL-KNOWN CAT", "THE <UNK> SAT"} & closed.keys() == {"THE WELL-KNOWN CAT"}
    assert "THE <UNK> SAT" in kept
    write(tmp_path / "list", "the")
    assert "the [unk]" in built("clean.txt", "--vocabulary", "list", "--keep-unknown", "--unknown-word", "[unk]")


def test_an_arpa_file_is_cut_to_a_vocabulary_an_order_and_a_size(tmp_path, built):
    senone("lm", "clean.txt", "--order", 4, "--out", "lm.gz")
    cut = built("lm.gz", "--vocabulary", write(tmp_path / "list", "THE\nCAT\nSAT\n"))
    assert "THE CAT SAT </s>" in cut
    assert sum(cut[word] for word in ("THE", "CAT", "SAT", "</s>")) == pytest.approx(1, abs=1e-5)
    assert max(len(ngram.split()) for ngram in built("lm.gz", "--order", 2)) == 2
    assert len(built("lm.gz", "--max-ngrams", 15)) == 15


def test_perplexity_of_a_new_model_and_of_its_file(tmp_path, capsys):
    write(tmp_path / "test.txt", "The cat, the emu.\ndog\n")
    senone("lm", "clean.txt", "--evaluate", "test.txt", "--out", "lm.arpa")
    senone("lm", "lm.arpa", "--evaluate", "test.txt")
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    assert re.fullmatch(r"2 sentences, 5 words, 1 OOVs \(20.00%\), perplexity \d\.\d\d", first)


def test_mixing_a_model_with_text_in_another_case(tmp_path, built, capsys):
    senone("lm", write(tmp_path / "upper.txt", CLEAN.upper()), "--out", "upper.arpa")
    alone, config = built("upper.arpa"), write(tmp_path / "conf", "--weights=3,1\n--jobs=1\n")
    mixed = built("upper.arpa", "other.txt", "--config", config)
    only_text = built("upper.arpa", "other.txt", "--weights=0,1")
    assert "THE ship sinks" in mixed
    assert mixed["ship"] == pytest.approx(only_text["ship"] / 4, rel=1e-4)
    assert mixed["THE"] == pytest.approx((3 * alone["THE"] + only_text["THE"]) / 4, rel=1e-4)
    assert built("upper.arpa", "other.txt", "--weights", "0.75 0.25") == mixed

    for held_out, share in ((OTHER, 0), (CLEAN, 1), (CLEAN + OTHER, 0.6)):
        built("upper.arpa", "other.txt", "--tune", write(tmp_path / "dev.txt", held_out))
        assert float(re.findall(r"weights (.+),", capsys.readouterr().err)[-1]) == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out o", "name a text"),
        ("clean.txt", "pass --out"),
        ("missing --out o", "missing: no such file"),
        ("clean.txt --out ./clean.txt", "is an input"),
        ("clean.txt --out other.txt", "is not an ARPA file"),
        ("clean.txt --out .", "is not an ARPA file"),
        ("clean.txt --out o.xz", "name it .arpa"),
        ("clean.txt --out o --order 0", "--order must be from 1 to 32"),
        ("clean.txt --out o --order 1000", "--order must be from 1 to 32"),
        ("clean.txt --out o --max-ngrams 0", "--max-ngrams must be at least 10"),
        ("clean.txt --out o --weights 1", "two inputs or more"),
        ("clean.txt other.txt --out o --weights 1", "needs 2 numbers"),
        ("clean.txt other.txt --out o --weights nan,1", "needs 2 numbers"),
        ("clean.txt other.txt --out o --weights 1,1 --tune clean.txt", "not both"),
        ("clean.txt --out o --unknown-word <s>", "--unknown-word can't be"),
        ("clean.txt --out o --vocabulary foreign", "clean.txt: none of its words"),
        ("clean.txt --out o --vocabulary empty", "empty: holds no words"),
        ("empty --out o", "empty: holds no words"),
        ("clean.txt --out o --evaluate empty", "empty: holds no words"),
        ("latin --out o", "latin:1: is not UTF-8"),
        ("wide --out o", "wide:1: is not UTF-8"),
        ("prose.arpa --out o", "has no \\data\\ line"),
        ("cut.gz --out o", "can't be decompressed"),
    ],
)
def test_refusals(tmp_path, capsys, arguments, message):
    contents = {"empty": "", "foreign": "chat", "prose.arpa": CLEAN, "cut.gz": gzip.compress(CLEAN.encode())[:30]}
    for name, content in (contents | {"latin": "café au".encode("latin1"), "wide": "a".encode("utf-16-le")}).items():
        write(tmp_path / name, content)
    assert message in refusal(capsys, "lm", *arguments.split())
    assert [(tmp_path / name).read_text() for name in ("clean.txt", "other.txt")] == [CLEAN, OTHER]
    assert not (tmp_path / "o").exists()
