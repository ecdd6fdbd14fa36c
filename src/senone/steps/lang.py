"""Steps for `lang` folders."""

from pathlib import Path

from senone.graph import prepare_lang as stage
from senone.lang import symbols
from senone.lang.dictionary import Dictionary
from senone.runtime.progress import log


class PrepareLangOptions(stage.LangOptions):
    phone_symbol_table: Path | None = None
    """A `phones.txt` whose numbers the phones keep, so that models trained with it can use the new folder."""


def prepare_lang(dict_dir: Path, oov_word: str, tmp_dir: Path, lang: Path, *, options: PrepareLangOptions) -> None:
    """Make the folder LANG from DICT_DIR. TMP_DIR is not needed, and is left alone."""
    stage.prepare_lang(Dictionary.read(dict_dir, oov_word), lang, options, options.phone_symbol_table)


def check_phones_compatible(phones1: Path, phones2: Path) -> None:
    """Fail unless two phones.txt agree on all but their disambiguation symbols. Old folders may lack theirs."""
    if phones1.exists() != phones2.exists():
        log.warning("there is no %s, so the phones can't be compared", phones2 if phones1.exists() else phones1)
        return
    symbols.check_phones_compatible(phones1, phones2)
