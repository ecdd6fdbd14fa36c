"""Phrase lists and added words, with a chain model and with a GMM, whose wider context needs a new graph."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from support import senone, write

from senone import SenoneError, load
from senone.graph.phrases import LONGEST_PHRASE, MOST_PHRASES
from senone.lang.lexicon import read_lexicon
from senone.recognize.added_words import MOST_WORDS, read_new_words


@pytest.fixture(params=["chain_model", "gmm_model"])
def folder(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def clips(speech):
    """Distinct texts with their files, by voices that the small models know."""
    return list(
        {path.with_suffix(".lab").read_text().strip(): path for path in sorted(speech.glob("train/*/*.wav"))}.items()
    )


def assert_timed(transcript):
    ends = [0, *(word.end for word in transcript.words)]
    assert all(end <= word.start < word.end for end, word in zip(ends, transcript.words, strict=False))
    assert all((w.phones[0].start, w.phones[-1].end) == (w.start, w.end) for w in transcript.words if w.text != "[unk]")


def test_listed_phrases_are_heard_and_others_are_not(folder, clips):
    model, listed = load(folder), [text for text, _ in clips[:12]]
    general = model.transcribe(clips[20][1])
    inside = [model.transcribe(path, phrases=[*listed, "[unk]"]).text == text for text, path in clips[:12]]
    outside = [model.transcribe(path, phrases=listed).text == "[unk]" for _, path in clips[12:24]]
    assert sum(inside) >= 11
    assert sum(outside) >= 10
    assert model.transcribe(clips[20][1]) == general


def test_silence_is_no_answer_and_other_speech_is_one_across_pauses(chain_model, clips):
    model, hiss = load(chain_model, nbest=2), np.random.default_rng(0).normal(0, 0.002, 48000)
    for quiet in (np.zeros(16000), hiss):
        assert model.transcribe((quiet, 16000), phrases=["two", "red"]).words == ()
    first, second, third = (soundfile.read(path)[0] for _, path in clips[:3])
    found = model.transcribe((np.r_[first, hiss, second, hiss, third], 16000), phrases=[clips[2][0]])
    assert found.text == found.alternatives[0].text == f"[unk] {clips[2][0]}"


def test_phrases_keep_their_written_words(chain_model, clips):
    digits = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    text, path = next(clip for clip in clips if clip[0].startswith("dial"))
    first, second, third, fourth = text.split()[1:]
    phrase = f"Dial - {digits.index(first)} {second}-{third} {fourth.upper()}!"
    model = load(chain_model, confidence=True, nbest=3)
    found = model.transcribe(path, phrases=[phrase, "call Zebedee", ""])
    assert found.text == found.alternatives[0].text == phrase
    assert [word.confidence > 0.5 for word in found.words] == [True] * 4
    assert_timed(found)

    other = model.transcribe(path, phrases=["call Zebedee"])
    assert (other.text, other.alternatives[0].text, other.words[0].confidence > 0.5) == ("[unk]", "[unk]", True)
    assert (other.words[0].start, other.words[0].end) == pytest.approx(
        (found.words[0].start, found.words[-1].end), abs=0.2
    )
    assert model.transcribe(path, phrases=["[unk]"]).text == "[unk]"


def test_a_part_of_a_phrase_or_more_than_one_is_not_that_phrase(chain_model, clips):
    model, (text, path) = load(chain_model), max(clips, key=lambda clip: len(clip[0]))
    for phrase in (f"{text} tomorrow", text.split(None, 1)[1], text.rsplit(None, 1)[0]):
        assert model.transcribe(path, phrases=[phrase]).text == "[unk]"


def streamed(stream, *blocks):
    segments = [*(segment for block in blocks for segment in stream.push(block)), *stream.finish()]
    return " ".join(word.text for segment in segments for word in segment.words)


def test_a_phrase_outlasts_a_pause_that_ends_a_whole_one(chain_model, clips):
    model, texts = load(chain_model), [text for text, _ in clips[:2]]
    hiss = np.random.default_rng(0).normal(0, 0.002, 16000)
    first, second = (soundfile.read(path)[0] for _, path in clips[:2])
    audio, whole = np.r_[first, hiss, second], " ".join(texts)
    assert model.transcribe((audio, 16000), phrases=[whole]).text == whole
    for phrases in ([whole], texts):
        stream = model.stream(16000, phrases=phrases)
        assert [segment.text for segment in stream.push(audio) + stream.finish() if segment.words] == phrases


def test_vosks_lists_allow_any_order(chain_model, clips):
    model, (text, path) = load(chain_model), max(clips, key=lambda clip: len(clip[0]))
    *words, last = text.split()
    for phrases, answer in (([" ".join([last, *words[::-1]])], text), ([*words, "[unk]"], " ".join([*words, "[unk]"]))):
        assert streamed(model.stream(phrases=phrases, any_order=True), path.read_bytes()) == answer


def test_words_reach_later_streams_and_not_those_under_way(chain_model, speech, clips, tmp_path):
    smaller, phones = without("music", chain_model, speech, tmp_path)
    model, content = load(smaller), next(path for text, path in clips if "music" in text).read_bytes()
    before, going = streamed(model.stream(), content), model.stream()
    going.push(content[:16000])
    model.add_words({"music": phones})
    assert streamed(going, content[16000:]) == before
    assert ("music" in before, "music" in streamed(model.stream(), content)) == (False, True)


@pytest.mark.parametrize(
    ("phrases", "message"),
    [
        ("yes", "list of strings"),
        ([3], "must be a string"),
        ([], "no phrases"),
        (["", "?"], "no phrases"),
        (["yes"] * (MOST_PHRASES + 1), "limit"),
        (["a" * (LONGEST_PHRASE + 1)], "limit"),
        (["a" * LONGEST_PHRASE] * 200, "limit"),
        (["call 東京"], "can't pronounce 東京"),
        (["call [unk]"], "whole utterance"),
    ],
)
def test_bad_lists_are_refused(gmm_model, phrases, message):
    with pytest.raises(SenoneError, match=message):
        load(gmm_model).decoder.for_phrases(phrases)


def without(word, folder, speech, tmp_path):
    """The model with a lexicon that lacks `word`, and the word's phones."""
    entries = read_lexicon(speech / "lexicon.txt")
    lexicon = write(
        tmp_path / "lexicon", "".join(f"{e.word} {' '.join(e.phones)}\n" for e in entries if e.word != word)
    )
    senone("graph", "--model", folder, "--lexicon", lexicon, "--out", tmp_path / "model")
    return tmp_path / "model", next(" ".join(entry.phones) for entry in entries if entry.word == word)


def test_an_added_word_is_recognised_and_nothing_else_changes(folder, speech, clips, tmp_path):
    smaller, phones = without("music", folder, speech, tmp_path)
    model = load(smaller, confidence=True, nbest=2, rescore=speech / "lm.arpa")
    (text, path), others = next(c for c in clips if "music" in c[0]), [c[1] for c in clips if "music" not in c[0]][:6]
    before = [model.transcribe(other).text for other in others]
    assert "music" not in model.transcribe(path).text

    model.add_words({"Musick": phones})
    with ThreadPoolExecutor() as pool:
        list(pool.map(model.add_words, (["Zebedee"], ["R2D2", "LIGHT"], [])))
    assert set(model.decoder.added) == {"musick", "zebedee", "r2d2", "light"}
    found = model.transcribe(path)
    assert found.text == found.alternatives[0].text == text.replace("music", "Musick")
    assert " ".join(phone.text for phone in found.words[-1].phones) == phones
    assert found.words[-1].confidence > 0.5
    assert_timed(found)
    assert [model.transcribe(other).text for other in others] == before
    assert model.transcribe(path, phrases=[found.text]).text == found.text


def test_a_spliced_graph_has_the_paths_of_one_built_again(chain_model, speech, clips, tmp_path):
    smaller, phones = without("some", chain_model, speech, tmp_path)
    spliced, rebuilt = load(smaller), load(smaller)
    assert len(spliced.decoder._vocabularies.adder._junctions.states)
    rebuilt.decoder._vocabularies.adder._junctions.states = ()
    for model in (spliced, rebuilt):
        model.add_words({"some": phones})
    for text, path in [clip for clip in clips if "some" in clip[0]][:4]:
        assert spliced.transcribe(path) == rebuilt.transcribe(path)
        assert spliced.transcribe(path).text == text


def test_words_cant_join_a_graph_of_phrases(folder, tmp_path):
    senone(
        "graph", "--model", folder, "--phrases", write(tmp_path / "list", "red\nblue\n"), "--out", tmp_path / "model"
    )
    with pytest.raises(SenoneError, match="only set sentences"):
        load(tmp_path / "model").add_words(["pink"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("word", "list of strings"),
        ([None], "must be a string"),
        (["new york"], "new_york"),
        (["<eps>"], "reserved"),
        (["東京"], "can't pronounce 東京"),
        ({"word": "QQ"}, "lacks these phones: QQ"),
        ({"word": 3}, "string of phones"),
        (["a" * 101], "limit"),
        (map(str, range(MOST_WORDS + 1)), "at most"),
    ],
)
def test_bad_words_are_refused_and_change_nothing(gmm_model, words, message):
    model = load(gmm_model)
    decoder = model.decoder
    with pytest.raises(SenoneError, match=message):
        model.add_words(words)
    assert model.decoder is decoder


def test_a_file_of_words_may_give_phones(tmp_path):
    path = write(tmp_path / "words", "\ufeffKaldi\r\n\r\nsenone\tS EH N\nsenone(2) S IY N")
    assert read_new_words(path) == {"Kaldi": [], "senone": ["S EH N", "S IY N"]}
    assert read_new_words(write(path, "eye AY1\nzzz Z\n")) == {"eye": ["AY1"], "zzz": ["Z"]}
    for name in ("Plan B", "New York"):
        with pytest.raises(SenoneError, match=f"words:2: '{name}' looks like two words"):
            read_new_words(write(path, f"Kaldi\n{name}\n"))


def test_the_command_adds_words_and_stores_lattices_with_them(chain_model, speech, clips, tmp_path, capsys):
    smaller, phones = without("music", chain_model, speech, tmp_path)
    text, path = next(clip for clip in clips if "music" in clip[0])
    words = write(tmp_path / "words", f"Zebedee\nmusick {phones}\n")
    capsys.readouterr()
    senone("transcribe", path, "--model", smaller, "--add-words", words, "--lattices", tmp_path / "lats")
    line = capsys.readouterr().out
    assert line == f"{path.stem} {text}k\n"
    senone("score", write(tmp_path / "text", line), tmp_path / "lats")
    assert "%WER 0.00" in capsys.readouterr().out
