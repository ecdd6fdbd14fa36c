"""Steps that give a folder of lattices another language model."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.fst.files import read_fst
from senone.fst.fst import Fst
from senone.fst.sharing import on_grid, share_beginnings
from senone.fst.trimming import with_only
from senone.graph.lang import Lang
from senone.hmm.transitions import TransitionModel
from senone.io.files import copy
from senone.io.kaldi import read_object
from senone.lang.const_arpa import FILE_NAME
from senone.lang.symbols import check_phones_compatible, check_same_words
from senone.lattice.folders import MODEL_POINTER, lattice_files, model_of, read_lattices
from senone.lattice.lattice import Lattice
from senone.lattice.rescoring import relexicalised, with_grammar, without_grammar, word_acceptor
from senone.recognize.rescorer import Rescorer
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.steps.decode_folder import Outcome, attempt, write_jobs
from senone.steps.scoring import ScoredOptions, score_if_asked


class RescoreOptions(ScoredOptions):
    mode: int = Field(4, ge=1, le=5)
    """4 makes all graph costs anew. The others take out the old LM's: its cheapest, or in mode 5 its exact ones.

    The new LM's costs are exact, except in modes 1 and 2, where it may back off without need.
    """
    self_loop_scale: float = 0.1
    acoustic_scale: float = 0.1
    """It guides Kaldi's pruning in mode 5. Nothing is pruned here."""


class ConstArpaOptions(ScoredOptions):
    stage: int = 1


def _rescore(source: Path, out: Path, change: Callable[[Lattice], Lattice], workers: Workers) -> None:
    def changed(entry: tuple[str, Lattice] | None) -> Outcome | None:
        """None stands for the end of a file."""
        return entry and attempt(entry[0], partial(change, entry[1]))

    if source.resolve() == out.resolve():
        raise SenoneError("the lattices must go to another folder than they come from", out)
    paths = lattice_files(source)
    outcomes = workers.map(changed, (entry for path in paths for entry in chain(read_lattices(path), [None])))
    write_jobs(out, (iter(outcomes.__next__, None) for _ in paths), 0, "rescorelm")
    if (source / MODEL_POINTER).is_file():
        for name in (MODEL_POINTER, "segments"):
            copy(source / name, out / name)


def _reversed(change: Callable[..., Lattice], lattice: Lattice, grammar: Fst) -> Lattice:
    """Add what `change` would take out of the graph costs, or take out what it would add."""
    return change(lattice.scaled(graph=-1), grammar).scaled(graph=-1)


def _pronunciation_tree(lang: Lang) -> Fst:
    lexicon = lang.unambiguous_lexicon()
    tree = share_beginnings(on_grid(with_only(lexicon, lexicon.arcs["olabel"] != lang.backoff)))
    phones = tree.arcs["ilabel"]
    return tree.with_arcs(ilabel=np.where(np.isin(phones, lang.phone_list("disambig")), 0, phones)).sorted_by("ilabel")


def lmrescore(
    old_lang: Path,
    new_lang: Path,
    data: Path,
    in_dir: Path,
    out_dir: Path,
    *,
    options: RescoreOptions,
    workers: Workers,
) -> None:
    """Give the lattices in IN_DIR the G.fst of NEW_LANG, and in mode 4 its lexicon too, and score them."""
    grammar = word_acceptor(read_fst(new_lang / "G.fst"))
    add = partial(_reversed, without_grammar) if options.mode < 3 else with_grammar
    if options.mode != 4:
        check_same_words(old_lang / "words.txt", new_lang / "words.txt")
        remove = partial(_reversed, with_grammar) if options.mode == 5 else without_grammar
        bare = partial(remove, grammar=word_acceptor(read_fst(old_lang / "G.fst")))
    else:
        check_phones_compatible(old_lang / "phones.txt", new_lang / "phones.txt")
        model = read_object(model_of(in_dir), TransitionModel.read)
        if model.topology.is_chain and "self_loop_scale" not in options.model_fields_set:
            log.warning("this is a chain model, so it needs --self-loop-scale 1.0")
        lexicon = _pronunciation_tree(Lang(new_lang))
        bare = partial(relexicalised, lexicon=lexicon, model=model, self_loop_scale=options.self_loop_scale)
    _rescore(in_dir, out_dir, lambda lattice: add(bare(lattice), grammar), workers)
    score_if_asked(data, new_lang, out_dir, options, workers)


def lmrescore_const_arpa(
    old_lang: Path,
    new_lang: Path,
    data: Path,
    in_dir: Path,
    out_dir: Path,
    *,
    options: ConstArpaOptions,
    workers: Workers,
) -> None:
    """Give the lattices in IN_DIR the G.carpa of NEW_LANG in place of the G.fst of OLD_LANG, and score them."""
    if options.stage <= 1:
        _rescore(in_dir, out_dir, Rescorer(old_lang / "G.fst", new_lang / FILE_NAME, old_lang / "words.txt"), workers)
    if options.stage <= 2:
        score_if_asked(data, new_lang, out_dir, options, workers)
