import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refusal, senone, tone, write, write_audio

from senone.corpus.reading import read_corpus
from senone.io.effects import Effects
from senone.io.tables import Location


def peak(audio):
    spectrum = np.abs(np.fft.rfft(audio.at(16000), 16000))
    return int(np.argmax(spectrum[700:1200]) + 700)


@pytest.mark.parametrize("segmented", [False, True])
def test_every_kind_of_entry_changes_speed_and_volume_in_process(tmp_path, monkeypatch, capsys, segmented):
    monkeypatch.setenv("PATH", "/bin")
    clip = write_audio(tmp_path / "l'été (1) $x.flac", tone(2))
    wav = write_audio(tmp_path / "plain.wav", tone(2))
    archive = write(tmp_path / "a b.ark", b"key " + wav.read_bytes())
    write(tmp_path / "data/wav.scp", f"a {clip}\nb cat {wav} |\nc {archive}:4\n")
    write(tmp_path / "data/feats.scp", "a old\nb old\nc old\n")
    if segmented:
        write(tmp_path / "data/segments", "a a 0.5 1.5\nb b 1 -1\nc c 0 1\n")
    senone("steps", "data/perturb_data_dir_speed_3way", tmp_path / "data", tmp_path / "sp")
    before = {u.id: u.audio() for u in read_corpus(tmp_path / "sp").utterances}
    for _ in range(2):  # the second time changes nothing
        senone("steps", "data/perturb_data_dir_volume", tmp_path / "sp")
    for utterance in read_corpus(tmp_path / "sp").utterances:
        speed, audio = float(utterance.id[2:5] or 1), utterance.audio()
        assert audio.duration == pytest.approx((2 - segmented) / speed, abs=1e-3)
        assert peak(audio) == pytest.approx(900 * speed, abs=2)
        assert 0.125 <= audio.samples.std() / before[utterance.id].samples.std() <= 2
        assert audio.samples.std() != before[utterance.id].samples.std()
    assert len(before) == 9 and not (tmp_path / "sp/feats.scp").exists()
    assert "sp0.9-b b\n" in (tmp_path / "sp/utt2uniq").read_text()
    assert "already" in refusal(
        capsys, "steps", "data/perturb_data_dir_speed_3way", tmp_path / "sp", tmp_path / "again"
    )


@given(st.text("ab '\"$;|é(*\\", min_size=1, max_size=8), st.sampled_from([0, 7]), st.sampled_from([0.9, 1]))
def test_names_stay_text_in_the_commands(name, offset, speed):
    location, effects = Location(f"/{name}.wav", offset), Effects(speed, 0.5)
    assert Effects.peeled(effects.command(location)) == (str(location), effects)


def test_kaldis_own_commands_are_understood_and_others_are_left():
    entry = "sph2pipe -f wav x.wv1 | sox -t wav - -t wav - speed 1.1 | sox --vol 0.25 -t wav - -t wav - |"
    assert Effects.peeled(entry) == ("sph2pipe -f wav x.wv1 |", Effects(1.1, 0.25))
    for other in (
        "sox x.wav -t wav - speed 0.9 reverse |",
        "sox $HOME/x.wav -t wav - speed 0.9 |",
        "sox x -t wav - speed 0 |",
    ):
        assert Effects.peeled(other) == (other, Effects())
