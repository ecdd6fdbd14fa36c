"""A graph's folder: HCLG, the grammar in it, and the parts of `lang` that decoders and scoring scripts read."""

from pathlib import Path

from senone.fst.files import write_fst
from senone.fst.fst import Fst
from senone.graph.hclg import decoding_graph
from senone.graph.lang import Lang
from senone.graph.memory import check_memory
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree, read_tree
from senone.io.files import copy, require_files
from senone.io.kaldi import read_object
from senone.io.text import write_lines
from senone.runtime.progress import log

_NEEDED = ("words.txt", "phones.txt", "phones/silence.csl", "phones/disambig.int")
_WANTED = (
    "phones/disambig.txt",
    "phones/optional_silence.csl",
    *(
        f"phones/{name}.{form}"
        for name in ("word_boundary", "align_lexicon", "optional_silence")
        for form in ("int", "txt")
    ),
)


def read_hmms(folder: Path) -> tuple[Tree, TransitionModel]:
    """All that a graph takes from an acoustic model: `tree`, and the transitions of `final.mdl`."""
    model = read_object(folder / "final.mdl", TransitionModel.read)
    return read_tree(folder, model.num_pdfs), model


def write_graph(
    folder: Path,
    lang: Lang,
    grammar: Fst,
    tree: Tree,
    model: TransitionModel,
    self_loop_scale: float,
    transition_scale: float = 1,
) -> None:
    """`HCLG.fst` is absent while the other files change, so it is never found beside those of another graph."""
    require_files(*(lang.folder / name for name in _NEEDED))
    check_memory(lang, grammar, tree.width, model.topology)
    graph = decoding_graph(lang, grammar, tree, model, self_loop_scale, transition_scale)
    log.info("  the graph has %d states and %d arcs", graph.num_states, len(graph.arcs))

    (folder / "HCLG.fst").unlink(missing_ok=True)
    for name in (*_NEEDED, *_WANTED):
        if (lang.folder / name).exists():
            copy(lang.folder / name, folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
    # Kaldi sets an id aside for each disambiguation symbol, and one for the wait for the first right context.
    spare = len(lang.phone_list("disambig")) + (tree.centre < tree.width - 1)
    write_lines(folder / "disambig_tid.int", (str(model.num_ids + 1 + n) for n in range(spare)))
    write_lines(folder / "num_pdfs", [str(model.num_pdfs)])
    write_fst(folder / "G.fst", grammar)
    write_fst(folder / "HCLG.fst", graph, "const")
