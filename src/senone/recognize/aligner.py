"""The aligner: acoustics, a search of one transcript's graph, and the times of its words."""

from collections import Counter

from senone.errors import SenoneError, UtteranceError, some
from senone.graph.lang import Lang
from senone.hmm.tree import Tree
from senone.io.kaldi import read_object
from senone.lattice.paths import Path
from senone.lattice.word_times import WordBoundaries
from senone.recognize.acoustics import Job
from senone.recognize.gmm_acoustics import GmmAcoustics
from senone.recognize.parts import Parts
from senone.recognize.results import Part
from senone.recognize.timing import Timer
from senone.runtime.progress import log
from senone.search.forced import AlignOptions, ForcedAligner
from senone.search.search import Scorer, Search, SearchOptions


class Aligner:
    verb = "aligning"

    def __init__(self, parts: Parts):
        layout = parts.layout
        self.lang = Lang(layout.lang)
        parts.check_phones(layout.lang)
        if not (layout.aligner or (layout.am / "tree").exists()):
            raise SenoneError("has no decision tree, which alignment needs", layout.folder)
        self.acoustics = (
            parts.gmm(layout.aligner, decoding=False) if layout.aligner else parts.acoustics(decoding=False)
        )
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
        self.vocabulary, acoustics = self.lang.vocabulary, self.acoustics
        self._timer = Timer(
            self.lang.words, WordBoundaries(layout.lang), acoustics.transitions, acoustics.frame_seconds
        )
        self.unknown_words: Counter[str] = Counter()

    def path_job(self, text: str | None) -> Job[Path]:
        tokens = self.vocabulary.tokens(text or "")
        self.unknown_words.update(self.vocabulary.unknown_among(tokens))
        words = [word for token in tokens for word in token.words]

        def align(scorer: Scorer, duration: float = 0) -> Path:
            return self._only_listen(scorer) if text is None else self._forced.align(self._forced.graph(words), scorer)

        return Job(align, align)

    def job(self, text: str | None) -> Job[list[Part]]:
        align, tokens = self.path_job(text).rough_search, self.vocabulary.tokens(text or "")
        return Job(lambda scorer, duration: [Part(0, self._timer.of_path(align(scorer), duration, tokens))], align)

    def _only_listen(self, scorer: Scorer) -> Path:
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
