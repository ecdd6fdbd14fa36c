"""`senone align` and `Model.align` on raw text, wrong transcripts and long recordings, in synthetic speech."""

import csv
import json
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
from browser import browser, page  # noqa: F401
from support import refusal, senone, write, write_audio

import senone as package
from senone.corpus.corpus import by_speaker
from senone.corpus.reading import read_corpus
from senone.corpus.textgrid import read_textgrid, write_textgrid
from senone.demo import espeak
from senone.hmm.transitions import TransitionModel
from senone.io.audio import Audio
from senone.io.kaldi import read_object
from senone.recognize import gmm_acoustics
from senone.recognize.aligning import matching
from senone.recognize.aligning import page as checking
from senone.recognize.aligning.speechless import is_speechless
from senone.runtime.workers import Workers
from senone.training.alignments import each_alignment

SAID = "remind george about football tomorrow turn down kitchen radio"


@pytest.fixture(scope="module")
def model(gmm_model):
    return package.load(gmm_model)


def spoken(text):
    speech = espeak.speak(text, "m4", 160, 50)
    samples = np.pad(speech.samples / 2, speech.rate // 5)
    return samples + np.random.default_rng(0).normal(0, 0.002, len(samples)), speech.rate


def marks(transcript):
    return [(mismatch.kind, mismatch.text) for mismatch in transcript.mismatches]


def test_right_transcripts_get_no_marks_and_high_confidences(model, speech):
    found = [
        model.align(*pair) for pair in ((p, p.with_suffix(".lab").read_text()) for p in speech.glob("test/*/*.wav"))
    ]
    assert sum(len(transcript.mismatches) for transcript in found) <= 1
    assert np.median([word.confidence for transcript in found for word in transcript.words]) > 0.9


@pytest.mark.parametrize(
    ("said", "written", "expected"),
    [
        (SAID, SAID.replace("tomorrow", "tomorrow please open window"), ("skipped", "please open window")),
        (SAID, SAID.replace("football ", ""), ("added", "")),
        (SAID, SAID.replace("football", "minutes"), ("changed", "minutes")),
        (SAID.replace("football", "football about football"), SAID, ("repeated", "about football")),
    ],
)
def test_a_mismatch_is_marked_and_the_rest_is_aligned(model, said, written, expected):
    audio = spoken(said)
    right, found = model.align(audio, said), model.align(audio, written)
    assert (found.text, marks(found), marks(right)) == (written, [expected], [])
    assert written[slice(*found.mismatches[0].offsets)] == expected[1]
    assert all(word.confidence == 0 for word in found.words if word.mark)
    for word in (word for word in found.words if not word.mark):
        assert min(abs(word.start - twin.start) for twin in right.words if twin.text == word.text) < 0.08


def test_another_recordings_transcript_is_refused_unless_it_is_forced(model):
    audio, text = spoken(SAID), "please lock office gate play some jazz music"
    with pytest.raises(package.SenoneError, match="does not match the audio"):
        model.align(audio, text)
    forced = model.align(audio, text, force_fit=True)
    assert all(word.phones and not word.mark for word in forced.words)
    assert np.mean([word.confidence for word in forced.words]) < 0.5


def test_no_word_is_found_in_hiss_but_one_in_loud_hiss_is_heard(model):
    samples, rate = spoken("football")
    hiss = np.random.default_rng(0).normal(0, samples.std(), len(samples))
    with pytest.raises(package.SenoneError, match="steady sound"):
        model.align(hiss / 100, "football", rate)
    assert not is_speechless(Audio((32767 * (samples + hiss)).astype(np.float32), rate))


@pytest.mark.parametrize("digits", ["four zero seven", "four oh seven"])
def test_the_audio_chooses_how_a_numeral_was_said(model, digits):
    text = "  Dial 407—“Tomorrow!”"
    words = model.align(spoken(f"dial {digits} tomorrow"), text).words
    assert [word.spoken for word in words] == ["dial", digits, "tomorrow"]
    assert [text[slice(*word.offsets)] for word in words] == [word.text for word in words]


def test_unknown_words_are_listed_and_the_list_can_come_back_corrected(gmm_model, tmp_path, capsys):
    audio = write_audio(tmp_path / "a.wav", *spoken("call peter today"))
    command = (
        "align",
        audio,
        write(tmp_path / "a.txt", "Call Petor today."),
        "--model",
        gmm_model,
        "--out",
        tmp_path / "o",
    )
    senone(*command)
    assert "petor" in capsys.readouterr().err
    listing = tmp_path / "o/unknown_words.txt"
    assert listing.read_text().startswith("petor\t")
    phones = espeak.pronounce("peter"), espeak.pronounce("today")[:-1]
    write(listing, corrected := f"petor {' '.join(phones[0])}\nTODAY {' '.join(phones[1])}\n")
    senone(*command, "--lexicon", listing, "--force-fit")
    assert listing.read_text() == corrected
    found = [label for *_, label in read_textgrid(tmp_path / "o/a.TextGrid")["phones"]]
    assert found == [*espeak.pronounce("call"), *phones[0], *phones[1]]
    assert "QQ" in refusal(capsys, *command, "--overwrite", "--lexicon", write(tmp_path / "bad", "petor QQ"))


def test_a_word_that_comes_back_listed_as_noise_is_still_noise(gmm_model, tmp_path):
    audio, text = write_audio(tmp_path / "a.wav", *spoken(SAID)), SAID.replace("football tomorrow", "足球")
    command = "align", audio, write(tmp_path / "a.txt", text), "--model", gmm_model, "--out", tmp_path / "o"
    senone(*command)
    first = read_textgrid(tmp_path / "o/a.TextGrid")
    senone(*command, "--lexicon", tmp_path / "o/unknown_words.txt")
    assert read_textgrid(tmp_path / "o/a.TextGrid") == first


class Joined(NamedTuple):
    path: object
    texts: list
    starts: list


@pytest.fixture(scope="module")
def joined(speech, tmp_path_factory):
    """Over three minutes, in many voices."""
    paths = sorted(speech.glob("test/*/*.wav")) + sorted(speech.glob("train/*/*.wav"))[:72]
    clips, truth = [soundfile.read(path)[0] for path in paths], json.loads((speech / "word_starts.json").read_text())
    begins = np.cumsum([0, *map(len, clips)]) / 16000
    path = write_audio(tmp_path_factory.mktemp("long") / "long.wav", np.concatenate(clips))
    starts = [begin + np.array(truth[path.stem]) for path, begin in zip(paths, begins, strict=False)]
    return Joined(path, [path.with_suffix(".lab").read_text() for path in paths], starts)


def test_a_long_recording_needs_no_cutting(model, joined):
    found = model.align(joined.path, "".join(joined.texts), jobs=1)
    assert found.duration > 180
    assert len(found.mismatches) <= 1
    assert np.mean(np.abs([word.start for word in found.words] - np.concatenate(joined.starts)) < 0.06) > 0.9
    assert found == model.align(soundfile.read(joined.path, dtype="int16"), "".join(joined.texts), jobs=2)


def test_passages_are_flagged_in_a_long_recording_and_the_rest_is_a_corpus(gmm_model, joined, tmp_path):
    extra = "purple garage thursday quiet victor " * 80
    text = write(tmp_path / "long.txt", "".join([*joined.texts[:20], extra, *joined.texts[20:40], *joined.texts[80:]]))
    options = "--model", gmm_model, "--format", "json", "--segments", tmp_path / "segments"
    senone("align", joined.path, text, "--out", tmp_path / "out", *options)
    (result,) = json.loads((tmp_path / "out/long.json").read_text())["utterances"]
    skipped, added = sorted(result["mismatches"], key=lambda m: len(m["text"]) + m["end"] - m["start"])[:-3:-1]
    assert (skipped["kind"], skipped["text"], added["kind"]) == ("skipped", extra.strip(), "added")
    assert [added["start"], added["end"]] == pytest.approx([joined.starts[40][0], joined.starts[80][0]], abs=0.8)
    kept = [word["start"] for word in result["words"] if "mark" not in word]
    assert np.mean(np.abs(kept - np.concatenate(joined.starts[:40] + joined.starts[80:])) < 0.06) > 0.9

    words, starts = np.array("".join(joined.texts).split()), np.concatenate(joined.starts) + 0.05
    origins = {row[0]: row[2:] for row in map(str.split, (tmp_path / "segments/origins").read_text().splitlines())}
    utterances = read_corpus(tmp_path / "segments").utterances
    assert sum(len(utterance.text.split()) for utterance in utterances) > 0.7 * len(kept)
    for utterance in utterances:
        start, end = map(float, origins[utterance.id])
        assert utterance.text == " ".join(words[(start < starts) & (starts < end)])
        assert utterance.audio().duration == pytest.approx(end - start, abs=0.002)


def test_a_long_recording_with_another_text_is_refused(model, joined):
    with pytest.raises(package.SenoneError, match="does not match the audio"):
        model.align(joined.path, " ".join(np.random.default_rng(0).permutation("".join(joined.texts).split())))


def test_each_speaker_of_a_textgrid_gets_tiers_and_rows_in_which_text_stays_text(gmm_model, tmp_path):
    samples, rate = spoken(SAID)
    write_audio(tmp_path / "in/day/talk.flac", np.tile(samples, 2), rate)
    half, written = len(samples) / rate, SAID.replace("about", '-about,"').replace("football", "minutes")
    write_textgrid(tmp_path / "in/day/talk.TextGrid", {"=ann": [(0, half, written)], "bo": [(half, 2 * half, SAID)]}, 9)
    for form in ("textgrid", "csv", "ctm"):
        senone("align", tmp_path / "in", "--model", gmm_model, "--out", tmp_path / "out", "--format", form)
    tiers = read_textgrid(tmp_path / "out/day/talk.TextGrid")
    assert list(tiers) == ["=ann - words", "=ann - phones", "bo - words", "bo - phones", "=ann - mismatches"]
    assert [label for *_, label in tiers["=ann - mismatches"]] == ["changed: minutes"]
    with (tmp_path / "out/day/talk.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["Begin", "End", "Label", "Type", "Speaker"]
    assert rows[2] == [*map(str, tiers["=ann - words"][2][:2]), "'-about,\"", "words", "'=ann"]
    assert {len(line.split()) for line in (tmp_path / "out/day/talk.ctm").read_text().splitlines()} == {5}
    senone("align", tmp_path / "in", "--model", gmm_model, "--out", tmp_path / "out", "--confidence")
    assert read_textgrid(tmp_path / "out/day/talk.TextGrid")["=ann - confidence"][3][2] == "0.00"


def test_tiers_keep_their_speakers_name_when_the_other_speaker_fails(gmm_model, tmp_path, capsys):
    samples, rate = spoken(SAID)
    audio, half = write_audio(tmp_path / "a.wav", np.pad(samples, (0, 3 * rate)), rate), len(samples) / rate
    write_textgrid(tmp_path / "a.TextGrid", {"ann": [(0, half, SAID)], "bo": [(half + 1, half + 3, "yes")]}, half + 3)
    senone("align", audio, tmp_path / "a.TextGrid", "--model", gmm_model, "--out", tmp_path / "out")
    assert "a-0002: the audio is only silence" in capsys.readouterr().err
    assert list(read_textgrid(tmp_path / "out/a.TextGrid")) == ["ann - words", "ann - phones"]


def test_segments_of_other_recordings_stay_in_their_folder(gmm_model, tmp_path):
    def texts_after(name, said, *options):
        files = write_audio(tmp_path / f"{name}.wav", *spoken(said)), write(tmp_path / f"{name}.txt", said)
        senone("align", *files, "--model", gmm_model, "--out", tmp_path / "out", "--segments", tmp_path / "s", *options)
        return {u.id: u.text for u in read_corpus(tmp_path / "s").utterances if u.audio().duration}

    write(tmp_path / "s/segments", "old old 0 1\n")
    assert texts_after("one", SAID, "--overwrite") == {"one-00001": SAID}
    assert texts_after("two", SAID) == {"one-00001": SAID, "two-00001": SAID}
    assert texts_after("one", "turn down kitchen radio") == {"one-00001": "turn down kitchen radio", "two-00001": SAID}


def test_a_speaker_with_much_speech_is_adapted_to_by_a_part_of_it(model, speech, monkeypatch):
    def starts():
        return np.array([w.start for a in model.aligner.run(own, Workers()) for w in a.transcript.words])

    own = next(iter(by_speaker(read_corpus(speech / "train").utterances).values()))
    whole, used, estimate = starts(), [], gmm_acoustics.estimate_fmllr
    monkeypatch.setattr(matching, "_ADAPTING_SECONDS", sum(u.audio().duration for u in own) / 2.5)
    monkeypatch.setattr(gmm_acoustics, "estimate_fmllr", lambda *given: used.append(len(given[1])) or estimate(*given))
    assert np.mean(np.abs(starts() - whole) < 0.03) > 0.9
    assert used == [len(own[::2])]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A right transcript, one with a wrong word in audio that comes from a command, and one of other audio."""
    folder = tmp_path_factory.mktemp("mixed")
    audio = write_audio(folder / "a #1 é?.wav", *spoken(SAID))
    write(folder / "wav.scp", f"right {audio}\nslip cat '{audio}' |\n<b>other</b> {audio}\n")
    slip = SAID.replace("football", "</script><i>minutes")
    write(folder / "text", f"right {SAID}\nslip {slip}\n<b>other</b> please lock office gate\nmute yes\n")
    return folder


def test_kaldis_format_holds_the_utterances_that_match(gmm_model, mixed, tmp_path, capsys):
    senone("align", mixed, "--model", gmm_model, "--out", tmp_path, "--format", "kaldi")
    assert "skipped slip: " in capsys.readouterr().err
    alignments = dict(each_alignment(tmp_path, read_object(tmp_path / "final.mdl", TransitionModel.read)))
    assert list(alignments) == ["right"]
    assert len(alignments["right"]) / 100 == pytest.approx(soundfile.info(next(mixed.glob("*.wav"))).duration, abs=0.03)


def test_the_page_lists_the_worst_first_and_plays_a_word(gmm_model, mixed, tmp_path, page):  # noqa: F811
    senone("align", mixed, "--model", gmm_model, "--out", tmp_path)
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.goto((tmp_path / "check.html").as_uri())
    rows = page.locator("#list button")
    assert [text.split("\n")[1] for text in rows.all_inner_texts()] == ["mute", "<b>other</b>", "slip", "right"]
    for number, name in ((2, "slip"), (3, "right")):
        rows.nth(number).click()
        start, end, _ = read_textgrid(tmp_path / f"{name}.TextGrid")["words"][1]
        page.locator("#words button", has_text="george").click()
        page.wait_for_function("() => audio.paused && audio.played.length")
        played = page.evaluate("[audio.played.start(0), audio.played.end(0)].map(time => time + current.sound[1])")
        assert played[0] == pytest.approx(start, abs=0.02)
        assert end - 0.01 < played[1] < end + 0.5
    page.keyboard.press("k")
    assert "</script><i>minutes" in page.locator("#text .wrong").inner_text()
    assert not page.locator("b, i").count()
    page.fill("#filter", "MINUTES")
    assert rows.count() == 1
    assert all(address.startswith(("file:", "data:")) for address in addresses)


def test_the_page_keeps_only_the_worst_rows(gmm_model, speech, tmp_path, monkeypatch, page):  # noqa: F811
    monkeypatch.setattr(checking, "MOST_ROWS", 120)
    senone("align", speech / "train", "--model", gmm_model, "--out", tmp_path, "--format", "ctm")
    page.goto((tmp_path / "check.html").as_uri())
    assert "the worst 120 of 192 rows" in page.inner_text("#summary")
    assert page.locator("#list button").count() == 100
    page.locator("#list button").last.click()
    page.keyboard.press("j")
    scores = [float(text) for text in page.locator("#list .score").all_inner_texts()]
    assert (len(scores), scores) == (120, sorted(scores))
