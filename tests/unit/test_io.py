import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tone, write, write_audio

from senone.errors import SenoneError, UtteranceError
from senone.features.options import MfccOptions
from senone.io.audio import Audio, AudioSource
from senone.io.cache import cached
from senone.io.files import open_output, write_bytes
from senone.io.kaldi import Reader, Writer
from senone.io.output_folder import OutputFolder
from senone.io.tables import Location, Table, read_ark, write_ark
from senone.io.text import read_keyed, split_words


@given(st.integers(0, 9), st.integers(1, 9), st.booleans())
def test_objects_survive_a_round_trip(rows, columns, binary):
    rng = np.random.default_rng(rows * 10 + columns)
    matrix, square = rng.normal(size=(rows, columns)).astype("f4"), rng.normal(size=(columns, columns))
    out = Writer(binary).token("<A>").integer(-rows).real(0.25).boolean(True).integers(range(rows))
    out.array(matrix).array(square[0]).symmetric(square + square.T)

    def parse(reader):
        assert (reader.expect("<A>").integer(), reader.real(), reader.boolean()) == (-rows, 0.25, True)
        assert reader.integers().tolist() == list(range(rows))
        assert np.array_equal(reader.matrix().ravel(), matrix.ravel())
        assert np.array_equal(reader.vector(float), square[0])
        assert np.array_equal(reader.symmetric(), square + square.T)
        return reader.at_end()

    assert Reader(out.content(), "test").parse(parse)


@pytest.mark.parametrize("rows", [1, 8, 9, 300])
def test_compression_keeps_about_two_digits(rows):
    matrix = np.random.default_rng(rows).normal(size=(rows, 5)).astype("f4") * [1, 10, 100, 0, 1]
    restored = Reader(Writer().compressed(matrix).content(), "test").parse(Reader.matrix)
    assert (np.abs(restored - matrix) <= 0.01 * np.ptp(matrix, axis=0) + 1e-4 * np.ptp(matrix)).all()


@pytest.mark.parametrize("binary", [True, False])
def test_tables_by_offset_range_gzip_and_pipe(tmp_path, binary):
    entries = {"b": np.arange(12, dtype="f4").reshape(4, 3), "a": np.ones((1, 3), "f4")}
    ark, scp = tmp_path / "with space [1].ark", tmp_path / "x.scp"
    write_ark(ark, entries.items(), Writer.array, scp, binary)
    write(tmp_path / "x.ark.gz", gzip.compress(ark.read_bytes()))
    for table in (
        Table.from_scp(scp, Reader.matrix),
        Table.from_ark(ark, Reader.matrix),
        dict(read_ark(tmp_path / "x.ark.gz", Reader.matrix)),
        dict(read_ark(f"cat '{ark}' |", Reader.matrix)),
    ):
        assert {key: table[key].tolist() for key in table} == {key: value.tolist() for key, value in entries.items()}
    place = read_keyed(scp)["b"][1]
    ranged = Table.from_scp(write(scp, f"x {place}[1:2,1:1]\ny {place}[2:5]\nz {place}[4:5]"), Reader.matrix)
    assert ranged["x"].tolist() == [[4], [7]]
    assert ranged.num_rows("y") == 2
    with pytest.raises(SenoneError, match="outside a matrix"):
        ranged["z"]


def test_text_alignments_may_be_empty(tmp_path):
    path = write(tmp_path / "ali", "a 1 2\nb\nc \nd 3")
    for entries in (read_ark(path, Reader.table_integers), Table.from_ark(path, Reader.table_integers).items()):
        assert [(key, ids.tolist()) for key, ids in entries] == [("a", [1, 2]), ("b", []), ("c", []), ("d", [3])]


def test_a_huge_claimed_size_is_refused_unread():
    with pytest.raises(SenoneError, match="truncated"):
        Reader(Writer().token("FM").integer(2**31 - 1).integer(2**31 - 1).content(), "x").parse(Reader.matrix)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write(tmp_path / "kept", "old")
    with pytest.raises(ZeroDivisionError), open_output(path) as stream:
        stream.write(b"new" * (1 // 0))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept", "old")]


def test_text_as_people_save_it(tmp_path):
    path = write(tmp_path / "text", "\ufeffa\tit\u2019s  cafe\u0301\r\n\r\n  b x\u00a0y")
    assert {key: split_words(rest) for key, (_, rest) in read_keyed(path).items()} == {
        "a": ["it's", "café"],
        "b": ["x", "y"],
    }


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named_as_the_cause(tmp_path, encoding):
    with pytest.raises(SenoneError, match=r"text.*not UTF-8"):
        read_keyed(write(tmp_path / "text", "a café\n".encode(encoding)))


def test_a_repeated_id_names_both_lines(tmp_path):
    with pytest.raises(SenoneError, match=r"text:3: 'a' is also on line 1"):
        read_keyed(write(tmp_path / "text", "a x\nb y\na z\n"))


def test_config_files(tmp_path):
    options = MfccOptions.read(
        write(tmp_path / "c", "# note\n--use-energy=false  # why\nnum_ceps = 20\n--htk-compat\n")
    )
    assert options == MfccOptions(use_energy=False, num_ceps=20, htk_compat=True)
    options.write(tmp_path / "again")
    assert MfccOptions.read(tmp_path / "again") == options
    for line, message in (
        ("--colour=red", "c:2: --colour is not a supported"),
        ("--dither=lots", "c:2: --dither=lots"),
    ):
        with pytest.raises(SenoneError, match=message):
            MfccOptions.read(write(tmp_path / "c", f"--num-ceps=5\n{line}\n"))


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("a.wav", {"subtype": "PCM_U8"}, 300),
        ("a.wav", {"subtype": "PCM_24"}, 1),
        ("a.WAV", {"subtype": "PCM_32"}, 1),
        ("a.wav", {"subtype": "FLOAT"}, 1),
        ("a.wav", {"subtype": "ULAW"}, 600),
        ("a.sph", {"format": "NIST"}, 2),
        ("a.flac", {}, 2),
    ],
)
def test_audio_formats_give_the_same_samples(tmp_path, name, options, error):
    audio = AudioSource.file(write_audio(tmp_path / name, **options)).read()
    assert audio.rate == 16000
    assert np.abs(audio.samples - tone() * 32768).max() <= error


def test_channels_are_mixed_or_chosen(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.tile([0.25, -0.125], (100, 1)))
    assert [AudioSource.file(path, channel).read().samples[0] for channel in (None, 0, 1)] == [
        2048,
        8192,
        -4096,
    ]
    with pytest.raises(UtteranceError, match="no channel 2"):
        AudioSource.file(path, 2).read()


def test_segments_are_clamped_or_refused(tmp_path):
    source = AudioSource.file(write_audio(tmp_path / "a.wav"))
    assert np.array_equal(source.read(0.5, 1.2).samples, source.read().samples[8000:])
    with pytest.raises(UtteranceError, match=r"starts at 1\.5 s, but the audio ends at 1 s"):
        source.read(1.5, 2)


def test_audio_from_pipes_and_archives(tmp_path):
    wav = write_audio(tmp_path / "a.wav").read_bytes()
    expected = AudioSource.file(tmp_path / "a.wav").read().samples
    write(tmp_path / "x.ark", b"one " + wav + b"two " + wav)
    write(tmp_path / "open", wav[:40] + b"\xff\xff\xff\x7f" + wav[44:])  # as programs write to a pipe
    for place in (
        f"cat {tmp_path}/a.wav |",
        f"cat {tmp_path}/open |",
        f"{tmp_path}/x.ark:4",
        f"{tmp_path}/x.ark:{len(wav) + 8}",
    ):
        assert np.array_equal(AudioSource(Location.parse(place)).read().samples, expected)
    with pytest.raises(UtteranceError, match="status 3: no good"):
        AudioSource(Location("echo no good >&2; exit 3 |")).read()


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff", "a.sph", "a.ogg", "a.mp3"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_truncated_audio_is_refused(tmp_path, name, share):
    content = write_audio(tmp_path / name, tone(8), **({"format": "NIST"} if name == "a.sph" else {})).read_bytes()
    with pytest.raises(UtteranceError, match=name):
        AudioSource.file(write(tmp_path / name, content[: int(len(content) * share)])).read()


def test_arrays_of_any_usual_type():
    for values in (
        np.full(99, 0.5),
        np.full(99, 16384, "i2"),
        np.full((99, 2), 2**30, "i4"),
        np.full((2, 99), 0.5),
    ):
        assert Audio.from_array(values, 8000).samples.tolist() == [16384] * 99
    for values, message in (
        (np.full(9, 900.0), "divide by 32768"),
        (np.full(9, np.nan), "not finite"),
        (np.ones(9, "i8"), "int64"),
    ):
        with pytest.raises(SenoneError, match=message):
            Audio.from_array(values, 8000)


def test_a_damaged_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SENONE_CACHE", str(tmp_path))
    assert [cached(b"key", ".x", lambda value=value: value) for value in (b"first", b"second")] == [b"first"] * 2
    (entry,) = tmp_path.iterdir()
    write(entry, entry.read_bytes()[:-1])
    assert cached(b"key", ".x", lambda: b"third") == b"third"


def test_only_unchanged_files_of_our_own_are_replaced(tmp_path):
    with OutputFolder(tmp_path, [path := tmp_path / "a"]):
        write_bytes(path, b"ours")
    OutputFolder(tmp_path, [path])
    write(path, "corrected by the user")
    with pytest.raises(SenoneError, match="--overwrite"):
        OutputFolder(tmp_path, [path])
    OutputFolder(tmp_path, [path], overwrite=True).discard(path)
    assert path.exists()


def test_a_compressed_file_that_blows_up_is_refused(tmp_path):
    with pytest.raises(SenoneError, match="unpacks to over 200 times"):
        list(read_ark(write(tmp_path / "ali.gz", gzip.compress(bytes(1 << 20)) * 5000), Reader.table_integers))
