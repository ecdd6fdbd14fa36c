"""Steps that put a language model into a `lang` folder."""

from pathlib import Path

from senone.errors import SenoneError
from senone.fst.files import write_fst
from senone.graph.grammar import grammar_fst, write_rescoring_model
from senone.graph.lang import Lang
from senone.io.files import copy
from senone.lang.const_arpa import FILE_NAME
from senone.lang.ngram import NgramModel
from senone.lang.symbols import BACKOFF, SENTENCE_END, SENTENCE_START

_GRAMMAR = "G.fst"


def format_lm(lang_dir: Path, arpa_lm: Path, lexicon: Path, out_dir: Path) -> None:
    """Copy LANG_DIR to OUT_DIR, with ARPA_LM as its G.fst. LEXICON is not needed: no word here can lack phones."""
    lang = _lang_with(lang_dir, BACKOFF)
    grammar = grammar_fst(NgramModel.read(arpa_lm), lang.vocabulary)
    _copy_lang(lang_dir, out_dir, but=(_GRAMMAR, FILE_NAME))
    write_fst(out_dir / _GRAMMAR, grammar)


def build_const_arpa_lm(arpa_lm: Path, old_lang_dir: Path, new_lang_dir: Path) -> None:
    """Copy OLD_LANG_DIR to NEW_LANG_DIR, with ARPA_LM as its G.carpa, for rescoring lattices."""
    lang = _lang_with(old_lang_dir, SENTENCE_START, SENTENCE_END)
    model = NgramModel.read(arpa_lm)
    write_rescoring_model(new_lang_dir / FILE_NAME, model, lang.vocabulary)
    _copy_lang(old_lang_dir, new_lang_dir, but=(FILE_NAME,))


def _lang_with(folder: Path, *symbols: str) -> Lang:
    lang = Lang(folder)
    if lacking := [symbol for symbol in symbols if symbol not in lang.words.ids]:
        raise SenoneError(f"lacks {' and '.join(lacking)}, which a language model needs", folder / "words.txt")
    return lang


def _copy_lang(source: Path, target: Path, but: tuple[str, ...]) -> None:
    if target.resolve() != source.resolve():
        for child in list(source.iterdir()):
            holds_target = target.resolve().is_relative_to(child.resolve())
            if not (child.name in but or child.name.startswith(".") or holds_target):
                copy(child, target / child.name)
