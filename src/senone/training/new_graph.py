"""`senone graph`: a trained model with another lexicon or language model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from senone.errors import SenoneError, some
from senone.fst.fst import Fst
from senone.graph.folder import read_hmms, write_graph
from senone.graph.grammar import grammar_fst
from senone.graph.grammar_sources import phrase_grammar, read_grammar, renumbered, trigram_of
from senone.graph.hclg import usual_self_loop_scale
from senone.graph.lang import Lang
from senone.hmm.topology import Topology
from senone.io.files import copy, digest, require_files
from senone.io.text import read_lines
from senone.lang.lexicon import Pronunciation
from senone.lang.lm_text import Text
from senone.lang.new_words import missing_words, report_guesses
from senone.lang.ngram import NgramModel
from senone.lang.symbols import SymbolTable, check_phones_compatible
from senone.nnet.compiled import NetworkFile
from senone.options import flag
from senone.recognize.layout import Layout, read_description
from senone.runtime.progress import log
from senone.training.acoustic_copy import copy_acoustic_model
from senone.training.model_folder import OR_OVERWRITE, WORK, check_free, claimed, publish
from senone.training.new_lexicon import PhoneSet

_INHERITED = ("recipe", "options", "hours", "unknown_word_trained")
_ACOUSTIC = ("am/", "conf/", "ivector/", "align/", "README", "LICEN", "COPYING", "NOTICE")
_RESCORING = ("rescore", "rnnlm")  # Vosk's, in the word numbers of the graph that they came with


class GraphSources(NamedTuple):
    """The model's own lexicon serves where there is none here, and so does its grammar."""

    lexicon: Path | None = None
    lm: Path | None = None
    lm_text: Path | None = None
    phrases: Path | None = None


def with_new_graph(
    model: Path, out: Path, sources: GraphSources, overwrite: bool = False, strict_lexicon: bool = False
) -> None:
    """Write a whole model to `out`, which is not touched until all of that is ready."""
    given = {name: path for name, path in sources._asdict().items() if path}
    if not given:
        raise SenoneError("nothing would change: give --lexicon, --lm, --lm-text or --phrases")
    if len(grammars := [flag(name) for name in given if name != "lexicon"]) > 1:
        raise SenoneError(f"give only one of {some(grammars)}")
    require_files(*given.values())
    description = read_description(model)
    # A change in place that was cut short leaves the acoustic model whole, but maybe not the grammar.
    mendable = "graph" in description and bool(grammars) and model.resolve() == out.resolve()
    layout = Layout(model, unfinished=mendable)
    _check_model(layout, sources.lexicon is not None, bool(grammars))
    in_place = _check_out(layout, out, overwrite)
    tree, transitions = read_hmms(layout.am)
    file = NetworkFile(layout.model)
    text = Text.read(sources.lm_text) if sources.lm_text else None
    said = Counter[str]()
    if text and not strict_lexicon:
        said = text.counts()
    elif sources.phrases and not strict_lexicon:
        said.update(line for _, line in read_lines(sources.phrases))

    with TemporaryDirectory(prefix="senone-") as scratch:
        draft = Path(scratch)
        lang, guesses = _new_lang(layout, transitions.topology, sources.lexicon, said, draft / "lang")
        stays = in_place and layout.am != model
        if not stays:
            copy_acoustic_model(layout, file, lang.phone_list("silence"), draft)
        grammar = _grammar(layout, sources, text, lang, description.get("unknown_word_trained", True))
        write_graph(draft / "graph", lang, grammar, tree, transitions, usual_self_loop_scale(transitions))

        origins = description.get("graph", {}) | {
            "lexicon" if name == "lexicon" else "grammar": {"option": flag(name), "sha256": digest(path)}
            for name, path in given.items()
        }
        facts = {name: description[name] for name in _INHERITED if name in description} | {"graph": origins}
        with claimed(out, overwrite):
            publish(draft, out, facts, _ACOUSTIC if stays else ())
    if left := [name for name in _RESCORING if (model / name).exists()]:
        log.warning("left out %s, which only fit the old graph", some(left))
    report_guesses(guesses, out / "lang")
    log.info("the model is in %s", out)


def _new_lang(
    layout: Layout, topology: Topology, lexicon: Path | None, said: Mapping[str, int], folder: Path
) -> tuple[Lang, Sequence[Pronunciation]]:
    """With the guesses that it took to have the words of `said`."""
    if lexicon is None:
        check_phones_compatible(layout.phones or layout.lang / "phones.txt", layout.lang / "phones.txt")
        own = Lang(layout.lang)
        if not missing_words(own.vocabulary, said)[0]:
            copy(own.unpacked.folder, folder)
            (folder / "G.fst").unlink(missing_ok=True)  # where Kaldi keeps the grammar that is being replaced
            return Lang(folder), ()
    phones = PhoneSet(layout, topology)
    before = phones.guesser(lexicon)
    after = before.with_words_of(said)
    return phones.write_lang(after, folder), after.guesses[len(before.guesses) :]


def _check_model(layout: Layout, has_lexicon: bool, has_grammar: bool) -> None:
    if not (layout.am / "tree").exists():
        raise SenoneError("has no decision tree (`tree`, beside final.mdl), which a new graph needs", layout.folder)
    lacking = []
    if not has_lexicon and not (layout.folder / "lang").is_dir():
        lacking.append("has no lexicon (`lang`): give one with --lexicon")
    if not (has_grammar or layout.is_packed or (layout.folder / "graph" / "G.fst").exists()):
        lacking.append("has no language model (graph/G.fst): give --lm, --lm-text or --phrases")
    if lacking:
        raise SenoneError("; and it ".join(lacking), layout.folder)


def _check_out(layout: Layout, out: Path, overwrite: bool) -> bool:
    """Whether `out` is the model itself. Unasked, only an earlier graph for the same acoustic model is replaced."""
    source, target = layout.folder.resolve(), out.resolve()
    if source == target and layout.is_packed:
        raise SenoneError("is a packed model, which can't be changed in place: name another folder", out)
    if source == target and not overwrite:
        raise SenoneError(f"is the model itself: {OR_OVERWRITE} to change it in place", out)
    if source != target and (target.is_relative_to(source) or source.is_relative_to(target)):
        raise SenoneError("and the model lie one inside the other: name a folder beside the model", out)
    check_free(out, overwrite)
    if (description := read_description(out)) and not overwrite:
        theirs = out / "am" / "final.mdl"
        trained = any((out / WORK).glob("[!.]*")) or (description.get("files") and "graph" not in description)
        if trained or (theirs.exists() and digest(theirs) != digest(layout.model)):
            raise SenoneError(f"holds another model: {OR_OVERWRITE}", out)
    for name in _RESCORING:
        if (out / name).exists():
            raise SenoneError("would not fit the new graph, but Vosk would use it: move it away", out / name)
    return source == target


def _grammar(layout: Layout, sources: GraphSources, text: Text | None, lang: Lang, with_unknown: bool) -> Fst:
    vocabulary = lang.vocabulary
    if sources.phrases:
        return phrase_grammar(sources.phrases, vocabulary)
    if sources.lm:
        return grammar_fst(NgramModel.read(sources.lm), vocabulary, with_unknown)
    if text:
        return grammar_fst(trigram_of(text, vocabulary), vocabulary, with_unknown)

    old = layout.graph if layout.is_packed else layout.folder / "graph"
    old_words = SymbolTable.read(old / "words.txt")
    grammar = renumbered(read_grammar(old / "G.fst", old_words), old_words, vocabulary)
    heard = {vocabulary.unknown, *np.unique(grammar.arcs["olabel"]).tolist()}
    if unheard := [word for word, label in lang.words.ids.items() if label not in heard and word not in old_words.ids]:
        log.warning(
            "%d new words are not in the language model, so can be aligned but not recognised: %s. "
            "To add them, give --lm or --lm-text too",
            len(unheard),
            some(unheard),
        )
    return grammar
