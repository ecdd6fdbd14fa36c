"""`senone info` on a corpus, and the same check before training."""

import pytest
from support import refusal, senone, tone, write, write_audio

from senone.cli.main import run

LEXICON = "yes Y EH S\nno N OW\nfive F AY V\nsix S IH K S\nten T EH N\n"


@pytest.fixture
def faulty(tmp_path):
    for name, rate in (("good.wav", 16000), ("phone.wav", 8000), ("cut.wav", 16000), ("cut.flac", 16000)):
        content = write_audio(tmp_path / name, tone(3.6, rate), rate).read_bytes()
        write(tmp_path / name, content[: len(content) // (2 if "cut" in name else 1)])
    write(tmp_path / "empty.wav", "")
    write(tmp_path / "junk.wav", "not audio at all")
    files = ["good.wav", "phone.wav", "cut.wav", "cut.flac", "empty.wav", "junk.wav", "gone.wav"]
    write(
        tmp_path / "wav.scp",
        "".join(f"{name} {name}\n" for name in files) + "pipe echo oops >&2; false |\ngood.wav x\nbare",
    )
    spans = {name: f"{name} 0 -1" for name in [*files, "pipe"]}
    spans |= {"late": "good.wav 4 5", "over": "good.wav 0 9", "near": "good.wav 0 3.7", "brief": "good.wav 0 0.2"}
    spans |= {"mute": "good.wav 0 1", "comma": "good.wav 0,5 1,5", "lost": "nowhere 0 1"}
    write(tmp_path / "segments", "".join(f"{name} {span}\n" for name, span in spans.items()))
    texts = "".join(f"{name} Yes, 5 [loud noise] zorp!\n" for name in spans if name not in ("mute", "comma"))
    write(tmp_path / "text", f"{texts}stray no\nnear no\n".encode() + b"caf\xe9 no\n")
    write(tmp_path / "utt2spk", "good.wav ann\nnear ann\nover ann\nphone.wav bob\n")
    write(tmp_path / "lexicon", f"{LEXICON}silent\n#0 N OW\n")
    return tmp_path


ERRORS = [
    "wav.scp:9: 'good.wav' is also on line 1",
    "wav.scp:10: bare has no file",
    "segments:14: expected",
    "text:15: 'near' is also on line 11",
    "text:16: is not UTF-8",
    "lexicon:6: silent has no phones",
    "lexicon:7: #0 is a reserved",
]
UNUSABLE = {
    "brief": "too short",
    "cut.flac": "truncated",
    "cut.wav": "truncated",
    "empty.wav": "is empty",
    "gone.wav": "no such file",
    "junk.wav": "can't be read",
    "late": "starts at 4 s, but the audio ends at 3.6 s",
    "lost": "not in wav.scp",
    "mute": "no transcript",
    "pipe": "oops",
    "stray": "no audio",
}


def facts_in(printed):
    return {name: value.strip() for name, _, value in (line.partition(":") for line in printed.splitlines())}


def test_info_reports_every_problem_at_once(faulty, capsys):
    assert run(["info", str(faulty), "--lexicon", str(faulty / "lexicon")]) == 1
    printed = capsys.readouterr()
    facts = facts_in(printed.out)
    assert all(error in printed.err for error in ERRORS)
    assert [name.split()[1] for name in facts if name.startswith("unusable")] == list(UNUSABLE)
    assert all(reason in facts[f"unusable {name}"] for name, reason in UNUSABLE.items())
    assert "ends at 9 s" in facts["doubtful over"]
    assert [facts[name] for name in ("utterances", "speakers", "hours", "problems")] == ["4", "2", "0.004", "19"]
    assert facts["sample rates"] == "mixed: 16000 Hz (3 utterances), 8000 Hz (1 utterance)"
    assert facts["unknown words"] == "1, 25.00% of the text: zorp (4)"


def test_audio_with_no_transcripts_at_all_is_no_problem(tmp_path, capsys):
    write_audio(tmp_path / "a.wav")
    senone("info", tmp_path)
    assert facts_in(capsys.readouterr().out).items() >= {"with transcripts": "0", "problems": "0"}.items()
    senone("info", tmp_path, "--channel", 1)
    assert "has no channel 1" in capsys.readouterr().out


def test_a_fault_of_a_whole_file_hides_no_other(tmp_path, capsys):
    message = refusal(capsys, "info", tmp_path, "--lexicon", write(tmp_path / "x", LEXICON.encode("utf-16")))
    assert "holds no audio" in message
    assert "x:1: is not UTF-8" in message


def test_training_makes_the_same_check_first(faulty, capsys):
    message = refusal(
        capsys, "train", faulty, "--lexicon", faulty / "lexicon", "--recipe", "gmm", "--out", faulty / "m"
    )
    assert all(part in message for part in [*ERRORS, *UNUSABLE.values()])
    assert not (faulty / "m").exists()


def test_a_reference_s_numerals_are_scored_as_they_were_said(tmp_path, capsys):
    reference = write(tmp_path / "ref", "a It cost $5 million in 1984.\nb Room 12\nc 7 km\nd no\n")
    heard = "a it cost five million dollars in nineteen eighty four\nb room eleven\nc 7 km\n"
    senone("score", reference, write(tmp_path / "hyp", heard))
    printed = capsys.readouterr()
    assert "[ 2 / 14, 0 ins, 1 del, 1 sub ]" in printed.out
    assert "1 utterance has no hypothesis" in printed.err
