import pytest
from support import refusal, senone, write, write_audio

from senone.io.text import read_keyed
from senone.steps.index import STEPS


def table(path):
    return {key: rest for key, (_, rest) in read_keyed(path).items()}


@pytest.fixture
def data(tmp_path):
    """Three speakers, with utterances of 0.1 to 0.6 s on two recordings."""
    folder, keys = tmp_path / "data", ["a1", "a2", "a3", "b1", "b2", "c1"]
    write(folder / "wav.scp", "".join(f"{name} {write_audio(tmp_path / 'x.wav')}\n" for name in ("r1", "r2")))
    write(folder / "segments", "".join(f"{key} r{1 + (key > 'b')} 0 0.{6 - index}\n" for index, key in enumerate(keys)))
    write(folder / "utt2spk", "".join(f"{key} {key[0]}\n" for key in reversed(keys)))
    write(folder / "text", "".join(f"{key} words of {key}\n" for key in keys))
    write(folder / "spk2gender", "a f\nb m\nc m\n")
    return folder


def test_fixing_drops_what_is_incomplete_and_keeps_a_backup(data):
    original = write(data / "text", "b1 x\na1 y\na1 y\nlost z\n").read_text()
    write(data / "utt2mood", "b1 glad\nc1 sad\n")
    senone("steps", "fix_data_dir", "--utt-extra-files", "utt2mood", data)
    assert [(data / name).read_text() for name in ("text", "spk2utt", "spk2gender", "utt2mood")] == [
        "a1 y\nb1 x\n",
        "a a1\nb b1\n",
        "a f\nb m\n",
        "b1 glad\n",
    ]
    assert (data / ".backup/text").read_text() == original


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--first 2", "a1 a2"),
        ("--last 2", "b2 c1"),
        ("--shortest 3", "b1 b2 c1"),
        ("--per-spk 1", "a2 b2 c1"),
        ("3", "a2 b1 c1"),
    ],
)
def test_subsets(data, tmp_path, flags, expected):
    *options, count = flags.split()
    senone("steps", "subset_data_dir", *options, data, count, tmp_path / "out")
    assert list(table(tmp_path / "out/text")) == expected.split()


def test_a_subset_by_list_keeps_only_its_recordings(data, tmp_path):
    senone("steps", "subset_data_dir", "--spk-list", write(tmp_path / "list", "c\n"), data, tmp_path / "out")
    assert [list(table(tmp_path / "out" / name)) for name in ("utt2spk", "wav.scp", "spk2gender")] == [
        ["c1"],
        ["r2"],
        ["c"],
    ]


def test_copying_with_prefixes(data, tmp_path):
    senone("steps", "copy_data_dir", "--spk-prefix", "s-", "--utt-prefix=u-", data, out := tmp_path / "out")
    assert [
        table(out / name).get(key)
        for name, key in (("spk2utt", "s-b"), ("segments", "u-c1"), ("utt2uniq", "u-c1"), ("spk2gender", "s-a"))
    ] == ["u-b1 u-b2", "r2 0 0.1", "c1", "f"]
    assert list(table(out / "wav.scp")) == ["r1", "r2"]


def test_splitting(data, capsys):
    senone("steps", "split_data", data, 2)
    senone("steps", "split_data", "--per-utt", data, 4)
    assert [list(table(data / f"split2/{job}/spk2utt")) for job in (1, 2)] == [["a"], ["b", "c"]]
    assert [len(table(data / f"split4utt/{job}/text")) for job in (1, 2, 3, 4)] == [2, 2, 1, 1]
    assert "only 3 speakers" in refusal(capsys, "steps", "split_data", data, 4)


def test_pseudo_speakers(data, tmp_path):
    senone(
        "steps", "data/modify_speaker_info", "--utts-per-spk-max", 2, "--seconds-per-spk-max", 1, data, tmp_path / "out"
    )
    assert table(tmp_path / "out/spk2utt") == {"a-1": "a1", "a-2": "a2 a3", "b-1": "b1 b2", "c-1": "c1"}


def test_features_skip_what_is_too_short(data, capsys, tmp_path):
    write(data / "segments", "a1 r1 0 0.5\na2 r1 0 0.01\n")
    senone(
        "steps",
        "make_mfcc",
        "--config",
        write(tmp_path / "conf", f"mfcc_config={write(tmp_path / 'mfcc.conf', '')}\nnj=1"),
        data,
    )
    assert table(data / "utt2num_frames") == {"a1": "48"}
    assert "skipped a2: the audio is too short" in capsys.readouterr().err


def test_options_are_honoured_or_refused_by_name(data, capsys):
    assert "--colour is not a supported option" in refusal(capsys, "steps", "split_data", "--colour", "red", data, 2)
    assert "not ssh.pl" in refusal(capsys, "steps", "make_mfcc", "--cmd", "ssh.pl", data)
    assert "usage is: senone steps split_data [options] DATA NUM_JOBS" in refusal(capsys, "steps", "split_data", data)
    assert "no step named" in refusal(capsys, "steps", "make_coffee")
    senone(
        "steps",
        "split_data",
        "--nj",
        99,
        "--io-opts",
        "-tc 5",
        "--parallel-opts",
        "-pe smp 16",
        "--use-gpu",
        "wait",
        data,
        1,
    )


@pytest.mark.parametrize("name", STEPS)
def test_every_step_explains_itself(name, capsys):
    senone("steps", name, "--help")
    assert capsys.readouterr().out.startswith(f"Usage: senone steps {name} ")
