"""What all recipes begin with: the corpus, its lexicon, its language model and its features, checked early."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from senone.corpus.corpus import Corpus, Utterance, by_speaker, report_skipped
from senone.errors import SenoneError, UtteranceError, counted, some
from senone.features.options import MfccOptions
from senone.fst.files import read_fst, write_fst
from senone.graph.folder import read_hmms, write_graph
from senone.graph.grammar import grammar_fst
from senone.graph.grammar_sources import trigram_of
from senone.graph.lang import Lang
from senone.graph.memory import check_memory
from senone.graph.prepare_lang import LangOptions, prepare_lang
from senone.hmm.topology import Topology
from senone.io.files import digest, require_files
from senone.io.text import write_lines
from senone.lang.dictionary import Dictionary
from senone.lang.letters import spelled_lexicon, with_spelled_words
from senone.lang.lexicon import Pronunciation, read_lexicon
from senone.lang.lm_text import Text
from senone.lang.new_words import Guesser, report_guesses
from senone.lang.ngram import NgramModel
from senone.runtime.progress import log
from senone.runtime.workers import Workers, pack
from senone.training.dataset import Dataset, read_skipped, seed_of
from senone.training.features import store_features, stored_features
from senone.training.sizes import Sizes
from senone.training.workspace import Output, Workspace, hash_of

HIGHEST_RATE = 16_000
FEWEST_SECONDS, FEWEST_UTTERANCES = 30, 5
_HELD_OUT_SHARE, _MOST_HELD_OUT_SECONDS = 0.05, 600
_RATE_SAMPLE = 50
_MOST_GUESSED = 0.5  # a lexicon that lacks more of a text is not meant for it
_MOST_UNSEEN = 0.05


@dataclass
class Run:
    corpus: Corpus
    lexicon: Path | None
    lm: Path | None
    lm_text: Path | None
    workspace: Workspace
    workers: Workers
    strict_lexicon: bool = False

    def stage(self, name: str, run: Callable[[Path], object], *depends_on: object) -> Output:
        return self.workspace.stage(name, run, *depends_on)

    @cached_property
    def texts(self) -> dict[str, str]:
        return {utterance.id: utterance.text or "" for utterance in self.corpus.utterances}

    @cached_property
    def speakers(self) -> dict[str, str]:
        return {utterance.id: utterance.speaker for utterance in self.corpus.utterances}

    @cached_property
    def audio_key(self) -> str:
        """A hash of every utterance's audio."""
        sources = list(dict.fromkeys(utterance.recording.source for utterance in self.corpus.utterances))
        batches = self.workers.map(lambda batch: [source.digest() for source in batch], pack(sources, lambda _: 1, 64))
        digests = dict(zip(sources, (value for batch in batches for value in batch), strict=True))
        return hash_of(
            (u.id, u.start, u.end, u.recording.source.channel, digests[u.recording.source])
            for u in self.corpus.utterances
        )

    @cached_property
    def rate(self) -> int:
        """The model's sample rate: the corpus's commonest, but no more than speech needs."""
        rates: Counter[int] = Counter()
        for utterance in sorted(self.corpus.utterances, key=lambda utterance: seed_of(utterance.id))[:_RATE_SAMPLE]:
            with suppress(UtteranceError):
                rates[min(utterance.recording.source.header()[0], HIGHEST_RATE)] += 1
        return rates.most_common(1)[0][0] if rates else HIGHEST_RATE

    @cached_property
    def mfcc(self) -> MfccOptions:
        return MfccOptions(sample_frequency=self.rate, use_energy=False)

    @cached_property
    def _arpa(self) -> NgramModel | None:
        return NgramModel.read(self.lm) if self.lm else None

    @cached_property
    def _text(self) -> Text | None:
        return Text.read(self.lm_text) if self.lm_text else None

    def _spelled_lexicon(self) -> list[Pronunciation]:
        log.info("there is no lexicon, so words are spelled by their letters")
        return spelled_lexicon(list(self.texts.values()))

    def _given_lexicon(self) -> Guesser:
        entries = read_lexicon(self.lexicon) if self.lexicon else self._spelled_lexicon()
        return Guesser.trained_on(Dictionary.from_lexicon(entries))

    @property
    def _spells(self) -> bool:
        return not self.lexicon

    @property
    def _guesses(self) -> bool:
        return bool(self.lexicon) and not self.strict_lexicon

    @cached_property
    def guesser(self) -> Guesser:
        """The lexicon that acoustic models train with: it has guesses for the other words of the transcripts."""
        given = self._given_lexicon()
        return given.with_words_of(Counter(self.texts.values()), _MOST_GUESSED) if self._guesses else given

    @cached_property
    def graph_guesser(self) -> Guesser:
        """With the words of the language model too. It stands apart so that a new one trains nothing anew."""
        if self._spells:
            tokens, listed = self._text.tokens if self._text else [], self._arpa.vocabulary if self._arpa else []
            return with_spelled_words(self.guesser, tokens, listed)
        text = self._text if self._guesses else None
        return self.guesser.with_words_of(text.counts(), _MOST_GUESSED) if text else self.guesser

    def write_lang(self, guesser: Guesser, folder: Path) -> None:
        prepare_lang(guesser.dictionary, folder, LangOptions())
        guesser.write(folder)

    def _lang_stage(self, name: str, guesser: Guesser) -> Output:
        return self.stage(name, partial(self.write_lang, guesser), guesser.dictionary, guesser.guesses)

    @cached_property
    def lang_stage(self) -> Output:
        return self._lang_stage("lang", self.guesser)

    @cached_property
    def graph_lang(self) -> Output:
        is_same = self.graph_guesser is self.guesser
        return self.lang_stage if is_same else self._lang_stage("graph_lang", self.graph_guesser)

    @cached_property
    def lang(self) -> Lang:
        return Lang(self.lang_stage.folder)

    @cached_property
    def features(self) -> Output:
        utterances = self.corpus.utterances

        def store(out: Path) -> None:
            store_features(utterances, out, self.mfcc, self.workers)

        return self.stage("features", store, self.audio_key, self.mfcc)

    @cached_property
    def data(self) -> Dataset:
        data = stored_features(self.features.folder, self.speakers)
        seconds = data.num_frames * self.mfcc.frame_seconds
        if seconds < FEWEST_SECONDS or len(data.items) < FEWEST_UTTERANCES:
            faults = [f"{name}: {reason}" for name, reason in self.skipped.items()]
            needed = f"{FEWEST_SECONDS} s of speech in {FEWEST_UTTERANCES} utterances"
            found = f"{seconds:.0f} s in {len(data.items)}" + (f"; skipped {some(faults, 3)}" if faults else "")
            raise SenoneError(
                f"training needs at least {needed} (and half an hour for a useful model), but there are {found}"
            )
        return data.with_words(self.texts, self.lang.vocabulary).with_cmvn(self.workers)

    @cached_property
    def data_key(self) -> str:
        return hash_of([self.features, self.lang_stage, *self.data.items])

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.data.num_frames * self.mfcc.frame_seconds / 3600)

    @cached_property
    def skipped(self) -> dict[str, str]:
        return self.corpus.skipped | read_skipped(self.features.folder)

    @cached_property
    def held_out(self) -> list[Utterance]:
        """Kept from networks and from an LM made of the transcripts. Whole speakers, where there are enough."""
        seconds = {item.id: item.num_frames * self.mfcc.frame_seconds for item in self.data.items}
        usable = [utterance for utterance in self.corpus.utterances if utterance.id in seconds]
        goal = min(_HELD_OUT_SHARE * sum(seconds.values()), _MOST_HELD_OUT_SECONDS)

        def length(group: list[Utterance]) -> float:
            return sum(seconds[utterance.id] for utterance in group)

        speakers = sorted(by_speaker(usable).values(), key=length)
        groups = [group for group in speakers if length(group) <= goal / 2]
        if sum(map(length, groups)) < goal:
            groups = speakers[:2]
            if not goal / 2 <= sum(map(length, groups)) <= 2 * goal:
                groups = [[utterance] for utterance in usable]
        chosen = pack(sorted(groups, key=lambda group: seed_of(group[0].id)), length, goal)[0]
        spell = self.lang.vocabulary.spellings  # so that numerals are scored by the words that say them
        said = (replace(u, text=" ".join(w for _, own in spell(u.text or "") for w in own)) for g in chosen for u in g)
        return sorted(said, key=lambda utterance: utterance.id)

    @cached_property
    def unknown_word_trained(self) -> bool:
        """If no transcript has it, grammars leave it out: its untrained model would only match at random."""
        return any(self.lang.vocabulary.unknown in item.words for item in self.data.items)

    @cached_property
    def grammar(self) -> Output:
        def build(out: Path) -> None:
            lang = self.lang if self.graph_lang is self.lang_stage else Lang(self.graph_lang.folder)
            if (model := self._arpa) is None:
                held_out = {utterance.id for utterance in self.held_out}
                own = (text for name, text in self.texts.items() if name not in held_out)
                said = {self.lang.words[word] for item in self.data.items for word in item.words}
                model = trigram_of(self._text or own, lang.vocabulary, sorted(map(lang.words.ids.__getitem__, said)))
            write_fst(out / "G.fst", grammar_fst(model, lang.vocabulary, self.unknown_word_trained))

        if self.lm:
            return self.stage("grammar", build, self.graph_lang, digest(self.lm), self.unknown_word_trained)
        return self.stage("grammar", build, self.data_key, self.graph_lang, self.lm_text and digest(self.lm_text))

    def check(self, chain: bool) -> None:
        """Meet every fault of the inputs before the long stages. A `chain` model's graph is the smaller kind."""
        require_files(*filter(None, (self.lm, self.lm_text)))
        for part in ("lang_stage", "graph_lang", "_arpa", "data", "grammar", "_unseen_share"):  # the quickest first
            getattr(self, part)
        for part in ("_arpa", "_text"):  # they can be large
            vars(self).pop(part, None)
        topology = Topology.chain(self.lang.topology.hmms) if chain else self.lang.topology
        check_memory(Lang(self.graph_lang.folder), read_fst(self.grammar / "G.fst"), 2 if chain else 3, topology)
        speakers = len(self.data.speakers())
        who = f"{speakers} speakers" if speakers > 1 else "one speaker"
        log.info("%d utterances by %s, %.2f hours", len(self.data.items), who, self.sizes.hours)

    @cached_property
    def _unseen_share(self) -> float:
        """Of the held-out words, those that are in the graph only because they are in their own transcripts."""
        held_out = {utterance.id for utterance in self.held_out}
        seen = self.lang.vocabulary.words_among(self._text.tokens if self._text else ())
        seen |= {word for item in self.data.items if item.id not in held_out for word in item.words}
        unseen = [word not in seen for item in self.data.items if item.id in held_out for word in item.words]
        return sum(unseen) / max(len(unseen), 1)

    def report(self, listing: Path) -> None:
        report_guesses(self.graph_guesser.guesses, self.workspace.folder.parent / "lang")
        if not self.lm and self._unseen_share > _MOST_UNSEEN:
            log.warning(
                "about %.0f%% of the words of new speech will be outside the vocabulary, which the held-out WER does "
                "not show. To transcribe well, give more text with --lm-text. Aligning does not need it",
                100 * self._unseen_share,
            )
        listing.unlink(missing_ok=True)
        if self.skipped:
            write_lines(listing, (f"{name} {reason}" for name, reason in self.skipped.items()))
            report_skipped(self.skipped, listing)
            log.warning("left %s out of training: see %s", counted(len(self.skipped), "utterance"), listing)

    def graph(self, lang: Output, model: Output, self_loop_scale: float) -> Output:
        """HCLG for the `tree` and the transitions of `final.mdl` in a stage's folder."""

        def build(out: Path) -> None:
            grammar = read_fst(self.grammar / "G.fst")
            write_graph(out, Lang(lang.folder), grammar, *read_hmms(model.folder), self_loop_scale)

        return self.stage("graph", build, lang, self.grammar, model, self_loop_scale)
