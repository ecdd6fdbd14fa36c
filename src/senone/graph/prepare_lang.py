"""From a dictionary to a `lang` folder, laid out and numbered as Kaldi does."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import Field

from senone.errors import SenoneError, some
from senone.fst.files import write_fst
from senone.graph.lang import Lang
from senone.graph.lexicon import disambiguate, lexicon_fst, lexicon_fst_with_pauses
from senone.hmm.topology import MOST_PHONES, Topology, left_to_right, silence_hmm
from senone.io.kaldi import write_object
from senone.io.text import write_lines
from senone.lang.dictionary import Dictionary
from senone.lang.lexicon import Pronunciation
from senone.lang.symbols import BACKOFF, EPSILON, POSITIONS, SENTENCE_END, SENTENCE_START, SymbolTable, without_position
from senone.options import Options


class LangOptions(Options):
    num_sil_states: int = Field(5, ge=1, le=32)
    num_nonsil_states: int = Field(3, ge=1, le=32)
    position_dependent_phones: bool = True
    share_silence_phones: bool = False
    sil_prob: float = Field(0.5, ge=0, lt=1)
    num_extra_phone_disambig_syms: int = Field(1, ge=1, le=1000)


def with_positions(entry: Pronunciation) -> Pronunciation:
    marks = ["_S"] if len(entry.phones) == 1 else ["_B", *["_I"] * (len(entry.phones) - 2), "_E"]
    return entry._replace(phones=tuple(map(str.__add__, entry.phones, marks)))


def _numbered_as(path: Path, phones: list[str], disambig: list[str]) -> SymbolTable:
    """`phones` with the numbers that they have in another `phones.txt`, and `disambig` after all of that one's."""
    given = SymbolTable.read(path).ids
    if lacking := [phone for phone in phones if phone not in given]:
        if not {without_position(phone) for phone in lacking} <= set(map(without_position, given)):
            raise SenoneError(f"lacks these phones of the lexicon: {some(lacking)}", path)
        raise SenoneError(f"lacks {some(lacking, 3)}: does --position-dependent-phones fit it?", path)
    ids = {EPSILON: 0} | {phone: given[phone] for phone in sorted(phones, key=given.__getitem__)}
    if len(set(ids.values())) < len(ids):
        raise SenoneError("gives two phones the same number, or one the number 0", path)
    first = max(given.get(BACKOFF, 0), *(number + 1 for phone, number in given.items() if phone[0] != "#"))
    return SymbolTable(ids | {symbol: number for number, symbol in enumerate(disambig, first)})


def prepare_lang(dictionary: Dictionary, folder: Path, options: LangOptions, phone_table: Path | None = None) -> Lang:
    """Phones keep the numbers that they have in `phone_table`, if there is one."""
    marks = list(POSITIONS) if options.position_dependent_phones else []
    bare_silences = [phone for group in dictionary.silence_groups for phone in group]

    def variants(phones: Iterable[str]) -> list[str]:
        """Silence also occurs between words, where it has no position."""
        return [p + mark for p in phones for mark in ([""] if p in bare_silences or not marks else []) + marks]

    entries = [with_positions(entry) if marks else entry for entry in dictionary.pronunciations]
    silence_sets = [variants(group) for group in dictionary.silence_groups]
    speech_sets = [variants(group) for group in dictionary.speech_groups]
    silences = variants(bare_silences)
    speech = [phone for group in speech_sets for phone in group]
    markers = disambiguate([entry.phones for entry in entries])
    disambig = [f"#{n}" for n in range(max(markers) + options.num_extra_phone_disambig_syms + 1)]
    phones = SymbolTable.numbering([*silences, *speech, *disambig])
    if phone_table:
        phones = _numbered_as(phone_table, silences + speech, disambig)
    if (count := max(phones.symbols) + 1) >= MOST_PHONES:
        raise SenoneError(f"the lexicon has {count} phones and homophone marks; the limit is {MOST_PHONES}")
    words = SymbolTable.numbering([*sorted({entry.word for entry in entries}), BACKOFF, SENTENCE_START, SENTENCE_END])
    phones.write(folder / "phones.txt")
    words.write(folder / "words.txt")
    dictionary.write_probabilities(folder)
    write_lines(folder / "oov.txt", [dictionary.unknown_word])
    write_lines(folder / "oov.int", [str(words.ids[dictionary.unknown_word])])

    def write_table(name: str, rows: Iterable[Sequence[str]], columns: slice = slice(None)) -> None:
        """As names, and as numbers: `columns` says which fields are phones."""
        rows = list(rows)
        write_lines(folder / "phones" / f"{name}.txt", map(" ".join, rows))
        numbered = [list(row) for row in rows]
        for row in numbered:
            row[columns] = [str(phones.ids[phone]) for phone in row[columns]]
            if name == "align_lexicon":
                row[:2] = [str(words.ids[word]) for word in row[:2]]
        write_lines(folder / "phones" / f"{name}.int", map(" ".join, numbered))

    pause = dictionary.optional_silence
    lists = {"silence": silences, "nonsilence": speech, "context_indep": silences}
    for name, members in (lists | {"optional_silence": [pause], "disambig": disambig}).items():
        write_table(name, ([phone] for phone in members))
        write_lines(folder / "phones" / f"{name}.csl", [":".join(str(phones.ids[phone]) for phone in members)])

    silence_roots = [["shared", "split", *group] for group in silence_sets]
    if options.share_silence_phones:
        silence_sets, silence_roots = [silences], [["not-shared", "not-split", *silences]]
    write_table("sets", silence_sets + speech_sets)
    write_table("roots", silence_roots + [["shared", "split", *group] for group in speech_sets], slice(2, None))
    questions = [variants(question) for question in dictionary.extra_questions]
    questions += [[p + mark for group in dictionary.speech_groups for p in group] for mark in marks]
    questions += [[p + mark for p in bare_silences] for mark in ["", *marks] if marks]
    write_table("extra_questions", questions)
    for stale in folder.glob("phones/word_boundary.*"):
        stale.unlink()
    if marks:
        kinds = ([p, "nonword" if p in bare_silences else POSITIONS[p[-2:]]] for p in silences + speech)
        write_table("word_boundary", kinds, slice(1))
    spellings = {(entry.word, entry.word, *entry.phones) for entry in entries} | {(EPSILON, EPSILON, pause)}
    write_table("align_lexicon", sorted(spellings), slice(2, None))
    write_lines(folder / "phones" / "wdisambig.txt", [BACKOFF])
    write_lines(folder / "phones" / "wdisambig_phones.int", [str(phones.ids[BACKOFF])])
    write_lines(folder / "phones" / "wdisambig_words.int", [str(words.ids[BACKOFF])])

    hmms = {phones.ids[phone]: left_to_right(options.num_nonsil_states) for phone in speech}
    hmms |= {phones.ids[phone]: silence_hmm(options.num_sil_states) for phone in silences}
    write_object(folder / "topo", Topology(hmms).write, binary=False)

    marked = [e._replace(phones=(*e.phones, f"#{n}")) if n else e for e, n in zip(entries, markers, strict=True)]
    for name, spelled, marker in (("L.fst", entries, None), ("L_disambig.fst", marked, disambig[-1])):
        if dictionary.sentence_pauses:
            lexicon = lexicon_fst_with_pauses(spelled, phones, words, pause, dictionary.sentence_pauses, marker)
        else:
            lexicon = lexicon_fst(spelled, phones, words, pause, options.sil_prob, marker)
        write_fst(folder / name, lexicon)
    return Lang(folder)
