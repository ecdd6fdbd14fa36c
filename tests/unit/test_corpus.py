import unicodedata
from pathlib import Path

import pytest
from support import write, write_audio

from senone.corpus.reading import read_corpus, read_inputs
from senone.corpus.splitting import split_speakers
from senone.corpus.textgrid import read_textgrid, write_textgrid
from senone.errors import SenoneError
from senone.recognize.formats import output_path

SHORT_GRID = """File type = "ooTextFile"
Object class = "TextGrid"

0
1.2
<exists>
2
"IntervalTier"
"Zoë B"
0
1.2
2
0
0.5
"say ""hi\"\"\"
0.5
1.2
""
"IntervalTier"
"al"
0
1.2
2
0
0.4
""
0.4
1.2
"yes"
"""


def summary(corpus):
    return [(u.id, u.speaker, u.text) for u in corpus.utterances]


def test_a_folder_of_audio_and_transcripts(tmp_path):
    for name in ("ann/a 1.WAV", "ann/a2.flac", "bob/b1.wav", "loose.wav"):
        write_audio(tmp_path / name)
    files = {
        "ann/a 1.lab": "one\ntwo",
        "ann/a2.TXT": "three",
        "bob/gone.lab": "x",
        "loose.txt": "four",
        "ann/._a2.wav": "",
    }
    for name, text in files.items():
        write(tmp_path / name, text)
    corpus = read_corpus(tmp_path).transcribed()
    assert summary(corpus) == [("a2", "ann", "three"), ("a_1", "ann", "one two"), ("loose", "loose", "four")]
    assert corpus.skipped == {"gone": "has no audio", "b1": "has no transcript"}


def test_a_librispeech_tree(tmp_path):
    write_audio(tmp_path / "19/198/19-198-0000.flac")
    write(tmp_path / "19/198/19-198.trans.txt", "19-198-0000 CHAPTER ONE\n19-198-0001 LOST\n")
    write(tmp_path / "README.TXT", "About this corpus")
    corpus = read_corpus(tmp_path)
    assert (summary(corpus), corpus.skipped) == (
        [("19-198-0000", "19-198", "CHAPTER ONE")],
        {"19-198-0001": "has no audio"},
    )


def test_an_untidy_data_directory_with_segments_and_a_pipe(tmp_path):
    audio = write_audio(tmp_path / "my áudio [1].wav")
    write(tmp_path / "d/wav.scp", f"r2 cat '{audio}' |\nr1 {unicodedata.normalize('NFD', str(audio))}\n")
    write(tmp_path / "d/segments", "z r1 0.25 0.75\na r2 0.5 -1\nbad r1 0.5 0.4\nlost r9 0 1\n")
    write(tmp_path / "d/text", "z last\na first\nmute nothing\n")
    write(tmp_path / "d/spk2utt", "s z\n")
    corpus = read_corpus(tmp_path / "d")
    assert summary(corpus) == [("a", "a", "first"), ("z", "s", "last")]
    assert [u.audio().duration for u in corpus.utterances] == [0.5, 0.5]
    assert sorted(corpus.skipped) == ["bad", "lost", "mute"]


@pytest.mark.parametrize("line", ["u r 0", "u r 0,5 1,5", "u r 0 nan", "u r 0 1 2 3"])
def test_a_bad_segment_names_its_line(tmp_path, line):
    write(tmp_path / "wav.scp", "r x.wav")
    write(tmp_path / "segments", f"v r 0 1\n{line}")
    with pytest.raises(SenoneError, match="segments:2: "):
        read_corpus(tmp_path)


def test_a_name_that_several_folders_have_is_told_apart_by_them(tmp_path):
    files = [write_audio(tmp_path / name) for name in ("a/1.wav", "a/2.wav", "b/c/1.flac")]
    for path in [*files, tmp_path / "b/c/2.wav", write(tmp_path / "videos/2.mp4", ""), tmp_path / "out/1.wav"]:
        write(path.with_suffix(".lab"), "x")
    write(tmp_path / "a/2.mp4", "")
    corpus = read_corpus(tmp_path)
    assert summary(corpus) == [("2", "a", "x"), ("a-1", "a", "x"), ("b-c-1", "b-c", "x"), ("videos-2", "videos", "x")]
    assert corpus.skipped == {"b-c-2": "has no audio"}
    for inputs in ([tmp_path], files, [tmp_path / "a", tmp_path / "b"]):
        places = {u.id: str(output_path(Path(), u.recording, ".x")) for u in read_inputs(inputs).utterances}
        assert (
            places.items() >= {"2": "a/2.x" if len(inputs) == 1 else "2.x", "a-1": "a/1.x", "b-c-1": "b/c/1.x"}.items()
        )


@pytest.mark.parametrize("names", [("a/1.flac", "a/1.wav"), ("a-1.wav", "a/1.wav", "b/1.wav"), ("a b.wav", "a_b.wav")])
def test_two_files_with_one_id_are_both_named(tmp_path, names):
    files = [write_audio(tmp_path / name) for name in names]
    for read in (lambda: read_corpus(tmp_path), lambda: read_inputs(files)):
        with pytest.raises(SenoneError, match=f"{names[1]}.*{names[0]}"):
            read()


def test_only_a_hyphen_keeps_its_line_end(tmp_path):
    write_audio(write(tmp_path / "a.txt", "\ufeffan exam-\r\nple,\r\nand -more\r\n").with_suffix(".wav"))
    assert summary(read_corpus(tmp_path)) == [("a", "a", "an exam-\nple, and -more")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_textgrid_has_a_tier_for_each_speaker(tmp_path, encoding):
    write_audio(tmp_path / "talk.wav")
    write(tmp_path / "talk.TextGrid", SHORT_GRID.encode(encoding))
    corpus = read_corpus(tmp_path)
    assert summary(corpus) == [("talk-0001", "Zoë_B", 'say "hi"'), ("talk-0002", "al", "yes")]
    assert [u.audio().duration for u in corpus.utterances] == [0.5, 0.6]


@pytest.mark.parametrize("label", ['"quoted"', 'a""b', "item [2]:", "é\\", 'text = "x"', "intervals [1]:"])
def test_labels_stay_text_in_a_textgrid(tmp_path, label):
    tiers = {"words": [(0.1, 0.5, label), (0.5, 0.9, "next")], "phones": [(0.1, 0.9, "x")]}
    write_textgrid(tmp_path / "a.TextGrid", tiers, 1)
    assert '"{}"'.format(label.replace('"', '""')) in (tmp_path / "a.TextGrid").read_text()
    assert read_textgrid(tmp_path / "a.TextGrid") == tiers


def test_speakers_are_shared_evenly_among_jobs():
    sizes = {"a": "x" * 9, "b": "x", "c": "x", "d": "xxx", "e": "xxxx"}
    assert split_speakers(sizes, 2) == [["a"], ["b", "c", "d", "e"]]
    assert split_speakers(sizes, 9) == [[name] for name in sizes]


def test_a_textgrid_needs_no_final_newline_but_all_its_intervals(tmp_path):
    path = write(tmp_path / "a.TextGrid", SHORT_GRID.strip().replace("0.4", "4e-01"))
    assert read_textgrid(path)["al"] == [(0.4, 1.2, "yes")]
    with pytest.raises(SenoneError, match="truncated"):
        read_textgrid(write(path, SHORT_GRID[: SHORT_GRID.rindex("0.4")]))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Words", "Phones"], [("a", "a", "x y")]),
        (["A - words", "A - phones", "B - words"], [("a-0001", "A", "x y"), ("a-0002", "B", "x y")]),
        (["ortho", "comments"], [("a-0001", "a", "x"), ("a-0002", "a", "y")]),
    ],
)
def test_phones_and_notes_are_not_utterances(tmp_path, names, expected):
    write_audio(tmp_path / "a.wav")
    write_textgrid(tmp_path / "a.TextGrid", {name: [(0, 0.4, "x"), (0.5, 0.9, "y")] for name in names}, 1)
    assert summary(read_corpus(tmp_path)) == expected


def test_bad_transcripts_and_unreadable_formats_are_listed(tmp_path):
    for name, content in {"good.lab": "yes", "empty.lab": "\n", "latin.txt": b"caf\xe9", "grid.TextGrid": ""}.items():
        write_audio(write(tmp_path / name, content).with_suffix(".wav"))
    write(tmp_path / "phone.shn", "")
    corpus = read_corpus(tmp_path)
    assert summary(corpus) == [("good", "good", "yes")]
    causes = {"empty": "no words", "latin": "not UTF-8", "grid": "not a TextGrid", "phone": "convert it"}
    assert all(cause in corpus.skipped[name] for name, cause in causes.items())
    assert len(read_inputs([tmp_path]).utterances) == 4


def test_a_relative_path_with_two_meanings_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(write(tmp_path / "d/wav.scp", "r a.wav").with_name("a.wav"))
    assert read_corpus(tmp_path / "d").utterances[0].audio().duration == 1
    write_audio(tmp_path / "a.wav")
    with pytest.raises(SenoneError, match="could mean"):
        read_corpus(tmp_path / "d")
