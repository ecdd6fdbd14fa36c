"""The step that builds decoding graphs."""

from pathlib import Path

from pydantic import Field

from senone.errors import SenoneError
from senone.fst.trimming import with_only
from senone.graph.folder import read_hmms, write_graph
from senone.graph.grammar_sources import read_grammar
from senone.graph.lang import Lang
from senone.io.files import require_files
from senone.lang.symbols import check_same_phones
from senone.options import Options, flag
from senone.runtime.progress import log

_CONTEXTS = {"mono": (1, 0), "left_biphone": (2, 1), "quinphone": (5, 2)}


class GraphOptions(Options):
    self_loop_scale: float = Field(0.1, ge=0)
    transition_scale: float = Field(1, ge=0)
    remove_oov: bool = False
    mono: bool = False
    left_biphone: bool = False
    quinphone: bool = False


def mkgraph(lang: Path, model: Path, graph: Path, *, options: GraphOptions) -> None:
    """Build GRAPH/HCLG.fst from LANG, which must have G.fst, and from MODEL's tree and final.mdl.

    The tree gives the phonetic context, so --mono, --left-biphone and --quinphone are only checked against it.
    """
    require_files(lang / "L_disambig.fst", lang / "G.fst", model / "tree", model / "final.mdl")
    if (offset := lang / "phones" / "nonterm_phones_offset.int").exists():
        raise SenoneError("graphs with nonterminal symbols are not supported", offset)
    check_same_phones(lang, model)
    tree, transitions = read_hmms(model)
    source = Lang(lang)
    for name, context in _CONTEXTS.items():
        if getattr(options, name) and context != (tree.width, tree.centre):
            stated = f"a context of width {tree.width} and centre {tree.centre}"
            raise SenoneError(f"has {stated}, which {flag(name)} contradicts: leave it out", model / "tree")
    if transitions.topology.is_chain and "self_loop_scale" not in options.model_fields_set:
        log.warning("this is a chain model, so it needs --self-loop-scale 1.0")

    grammar = read_grammar(lang / "G.fst", source.words)
    if options.remove_oov:
        grammar = with_only(grammar, grammar.arcs["olabel"] != source.vocabulary.unknown)
    write_graph(graph, source, grammar, tree, transitions, options.self_loop_scale, options.transition_scale)
