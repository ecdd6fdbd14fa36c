"""What a model needs for words that its graph lacks: its lexicon with the G2P, its phones and its tree."""

from collections.abc import Iterable
from functools import cached_property

from senone.errors import SenoneError
from senone.graph.lang import Lang
from senone.graph.prepare_lang import with_positions
from senone.hmm.tree import Tree, read_tree
from senone.lang.lexicon import Pronunciation
from senone.recognize.parts import Parts


class Pronouncer:
    """Each part is read when it is first needed."""

    def __init__(self, parts: Parts):
        self._parts, self._layout, self.transitions = parts, parts.layout, parts.file.transitions

    @property
    def has_tree(self) -> bool:
        return (self._layout.am / "tree").exists()

    @property
    def has_lexicon(self) -> bool:
        try:
            return bool(self._layout.lang)
        except SenoneError:
            return False

    @cached_property
    def tree(self) -> Tree:
        if not self.has_tree:
            raise SenoneError(
                "has no decision tree (`tree`, beside final.mdl), which new words need", self._layout.folder
            )
        return read_tree(self._layout.am, self.transitions.num_pdfs)

    @cached_property
    def lang(self) -> Lang:
        self._parts.check_phones(self._layout.lang)
        return Lang(self._layout.lang)

    @cached_property
    def phone_set(self) -> Lang:
        """A graph's folder has the phones and their lists too."""
        return self.lang if self.has_lexicon else Lang(self._layout.graph)

    @cached_property
    def pause(self) -> int:
        return self.phone_set.phone_list("optional_silence")[0]

    def placed(self, entries: Iterable[Pronunciation]) -> list[Pronunciation]:
        """With the marks of the phones' positions in their words, if the model has such."""
        is_marked = any(phone.endswith("_B") for phone in self.phone_set.phones.ids)
        return [with_positions(entry) if is_marked else entry for entry in entries]
