"""The decoder and the aligner: acoustics, a search, and the way from its path to words with times."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from senone.errors import SenoneError, UtteranceError, some
from senone.fst.files import read_fst
from senone.gmm.model import GmmModel
from senone.graph.lang import Lang
from senone.hmm.tree import Tree
from senone.io.audio import Audio
from senone.io.kaldi import read_object
from senone.io.text import read_integers
from senone.lang.symbols import SymbolTable, check_phones_compatible
from senone.lang.vocabulary import Token
from senone.lattice.word_times import WordBoundaries
from senone.nnet.compiled import NetworkFile
from senone.options import flag
from senone.recognize.acoustics import Acoustics, Found, Task
from senone.recognize.gmm_acoustics import GmmAcoustics
from senone.recognize.layout import Layout
from senone.recognize.network_acoustics import NetworkAcoustics, ScoringOptions
from senone.recognize.online_setup import SilenceWeighting, read_feature_config
from senone.recognize.results import Transcript, timed
from senone.runtime.progress import log
from senone.search.checks import check_graph
from senone.search.forced import AlignOptions, ForcedAligner
from senone.search.graph import SearchGraph
from senone.search.scorers import network_scorer
from senone.search.search import Path as SearchPath
from senone.search.search import Scorer, Search, SearchOptions

_DECODING = {"beam": 15, "max_active": 7000}
_CHAIN_SCALES = {"acoustic_scale": 1, "self_loop_scale": 1}


class Job(NamedTuple):
    """What is to be done with one utterance: see `Task`."""

    search: Callable[[Scorer], SearchPath]
    rough_search: Callable[[Scorer], SearchPath]
    transcript: Callable[[Found], Transcript]

    def on(self, audio: Callable[[], Audio]) -> Task:
        return Task(audio, self.search, self.rough_search)


class Engine(Protocol):
    verb: str
    acoustics: Acoustics

    def job(self, text: str | None) -> Job: ...


class Parts:
    """The acoustic models in a folder, with the user's options."""

    def __init__(self, layout: Layout, options: dict[str, Any]):
        self.layout = layout
        self.options = {name: value for name, value in options.items() if value is not None}
        kinds = SearchOptions, ScoringOptions, AlignOptions
        for name in self.options:
            if not any(name in kind.model_fields for kind in kinds):
                raise SenoneError(f"{flag(name)} is not a supported option")
        for kind in kinds:
            kind.among(self.options)
        self.file = NetworkFile(layout.model)

    @property
    def scales(self) -> dict[str, Any]:
        return _CHAIN_SCALES if self.file.transitions.topology.has_loop_pdfs else {}

    def check_phones(self, folder: Path) -> None:
        if self.layout.phones and (folder / "phones.txt").exists():
            check_phones_compatible(self.layout.phones, folder / "phones.txt")

    def gmm(self, folder: Path, second_pass: Any = None) -> GmmAcoustics:
        root = self.layout.folder
        model, features = GmmModel.read(folder), read_feature_config(folder, root / "conf")
        silence = (
            [p for row in read_integers(self.layout.lang / "phones" / "silence.int") for p in row]
            if model.unadapted
            else []
        )
        return GmmAcoustics(model, features, silence, second_pass)

    def acoustics(self, decoding: bool) -> Acoustics:
        """Only decoding weights silence in i-vectors: an aligner's paths are not to be trusted until their end."""
        layout, file = self.layout, self.file
        if not file.is_network:
            return self.gmm(layout.am)
        if file.nnet2 and layout.aligner and not layout.online_config:
            return self.gmm(layout.aligner, lambda frames: network_scorer(file.compiled(1), frames))
        setup = layout.online_setup()
        setup = setup if decoding else replace(setup, silence=SilenceWeighting())
        return NetworkAcoustics(file, setup, ScoringOptions.among(layout.settings | self.options))


class Decoder:
    verb = "transcribing"

    def __init__(self, parts: Parts):
        folder, transitions = parts.layout.graph, parts.file.transitions
        parts.check_phones(folder)
        self.options = SearchOptions.among(_DECODING | parts.scales | parts.layout.settings | parts.options)
        self.rough_options = self.options.but(
            beam=self.options.beam * 0.8, max_active=min(self.options.max_active, 2000)
        )
        self.words, self.boundaries = SymbolTable.read(folder / "words.txt"), WordBoundaries(folder)
        fst = read_fst(folder / "HCLG.fst")
        check_graph(fst, transitions, self.words, self.boundaries.positions, folder)
        self.graph, self.acoustics = SearchGraph.of(fst, transitions.pdf), parts.acoustics(decoding=True)

    def best_path(self, scorer: Scorer, options: SearchOptions | None = None) -> SearchPath:
        scorer(decoding := Search(self.graph, options or self.options))
        if (path := decoding.best_path()) is None:
            raise UtteranceError("no path through the graph is as long as the audio")
        return path

    def transcript(self, found: Found) -> Transcript:
        tokens = [Token(self.words[word], (word,)) for word in found.path.words.tolist()]
        acoustics = self.acoustics
        return timed(
            found.path,
            tokens,
            acoustics.transitions,
            self.boundaries,
            acoustics.frame_seconds,
            found.duration,
        )

    def job(self, text: str | None) -> Job:
        return Job(self.best_path, partial(self.best_path, options=self.rough_options), self.transcript)


class Aligner:
    verb = "aligning"

    def __init__(self, parts: Parts):
        layout = parts.layout
        self.lang = Lang(layout.lang)
        parts.check_phones(layout.lang)
        if not (layout.aligner or (layout.am / "tree").exists()):
            raise SenoneError("has no decision tree, which alignment needs", layout.folder)
        self.acoustics = parts.gmm(layout.aligner) if layout.aligner else parts.acoustics(decoding=False)
        if isinstance(self.acoustics, GmmAcoustics):
            tree, scales = self.acoustics.model.tree, {}
        else:
            tree, scales = read_object(layout.am / "tree", Tree.read), parts.scales
        if tree.num_pdfs != self.acoustics.transitions.num_pdfs:
            raise SenoneError(
                f"has {tree.num_pdfs} pdfs, but the model has {self.acoustics.transitions.num_pdfs}",
                layout.am / "tree",
            )
        options = AlignOptions.among(scales | parts.options)
        if self.lang.lexicon.arcs["olabel"].max(initial=0) > max(self.lang.words.ids.values(), default=0):
            raise SenoneError("lacks words that L.fst has: it is from another folder", layout.lang / "words.txt")
        self._forced = ForcedAligner(self.lang.lexicon, tree, self.acoustics.transitions, options)
        self.vocabulary, self.boundaries = self.lang.vocabulary, WordBoundaries(layout.lang)
        self.unknown_words: Counter[str] = Counter()

    def job(self, text: str | None) -> Job:
        tokens, acoustics = self.vocabulary.tokens(text or ""), self.acoustics
        self.unknown_words.update(self.vocabulary.unknown_among(tokens))
        words = [word for token in tokens for word in token.words]

        def align(scorer: Scorer) -> SearchPath:
            return self._only_listen(scorer) if text is None else self._forced.align(self._forced.graph(words), scorer)

        def transcript(found: Found) -> Transcript:
            step = acoustics.frame_seconds
            return timed(found.path, tokens, acoustics.transitions, self.boundaries, step, found.duration)

        return Job(align, align, transcript)

    def _only_listen(self, scorer: Scorer) -> SearchPath:
        """Audio with no transcript still tells the model about its speaker."""
        scorer(Search(self._forced.graph([]), SearchOptions()))
        raise UtteranceError("has no transcript")

    def report_unknown_words(self) -> None:
        """Warn of those met since the last report."""
        counts, self.unknown_words = self.unknown_words, Counter()
        if unknown := [word for word, _ in counts.most_common()]:
            log.warning(
                "%d words are not in the lexicon, and were aligned as noise: %s",
                len(unknown),
                some(unknown, 20),
            )
