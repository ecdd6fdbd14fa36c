"""What a file or a folder is, found out from its content."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from senone.errors import SenoneError
from senone.fst.files import MAGIC, PARSERS, Header, parse_fst
from senone.gmm.extractor import Extractor
from senone.gmm.mixtures import Mixtures
from senone.hmm.topology import Topology
from senone.hmm.transitions import TransitionModel
from senone.hmm.tree import Tree
from senone.io.audio import SUFFIXES, AudioSource
from senone.io.kaldi import Reader
from senone.io.mapping import mapped
from senone.io.tables import read_ark
from senone.lang.ngram import NgramModel
from senone.lang.symbols import SymbolTable, is_disambiguation
from senone.lattice.files import parse_lattice
from senone.nnet.files import NetworkModel, read_nnet2, read_nnet3
from senone.nnet.lowering import lower
from senone.nnet.network import Network
from senone.nnet.plan import make_plan
from senone.recognize.layout import Layout, read_description

Facts = dict[str, object]

_OF_MODELS, _OF_GRAPHS = ("final.mdl", "am/final.mdl", "senone.json"), ("HCLG.fst", "HCLr.fst")
_TELLING = ("final.ie", "final.dubm", "ali.1.gz", "lat.1.gz")


def describe(path: Path) -> Facts:
    if path.is_dir():
        return _folder(path)
    if path.suffix.lower() in SUFFIXES:
        rate, duration = AudioSource.file(path).header(thorough=True)
        return {"type": "audio", "sample rate": rate, "seconds": round(duration, 3)}
    if {".arpa", ".lm"} & set(path.suffixes):
        orders = NgramModel.read(path).orders
        return {"type": "ARPA language model"} | {f"{n}-grams": len(order.words) for n, order in enumerate(orders, 1)}
    return Reader(mapped(path), path).parse(lambda reader: _object(reader, path))


def _object(reader: Reader, path: Path) -> Facts:
    reader.check(not reader.at_end(), "is empty")
    if reader.data[:4] == MAGIC:
        return _fst(reader)
    parsers: dict[str, Callable[[Reader], Facts]] = {
        "<TransitionModel>": _acoustic_model,
        "<Nnet3>": lambda reader: {"type": "raw nnet3 network"} | _network(read_nnet3(reader)),
        "<Nnet>": lambda reader: {"type": "raw nnet2 network"} | _network(read_nnet2(reader)),
        "<DiagGMM>": lambda reader: {"type": "diagonal GMM"} | _mixtures(Mixtures.read(reader)),
        "<Topology>": lambda reader: {"type": "HMM topology", "phones": len(Topology.read(reader).hmms)},
        "<IvectorExtractor>": _extractor,
        "ContextDependency": _tree,
    } | dict.fromkeys(("FM", "DM", "CM", "CM2", "CM3", "FV", "DV", "["), _array)
    return parsers[reader.peek()](reader) if reader.peek() in parsers else _archive(path)


def _array(reader: Reader) -> Facts:
    shape = reader.stored_array().shape
    if len(shape) == 2:
        return {"type": "matrix", "rows": shape[0], "columns": shape[1]}
    return {"type": "vector", "dim": shape[0]}


def _archive(path: Path) -> Facts:
    kinds: dict[str, Callable[[Reader], int]] = {
        "matrices or vectors": lambda reader: len(reader.stored_array()),
        "integer lists, such as alignments": lambda reader: len(reader.table_integers()),
        "lattices": lambda reader: len(parse_lattice(reader).arcs),
        "FSTs": lambda reader: len(parse_fst(reader).arcs),
    }
    for (kind, size), unit in zip(kinds.items(), ("rows", "frames", "arcs", "arcs"), strict=True):
        with suppress(SenoneError):
            sizes = [value for _, value in read_ark(path, size)]
            return {"type": f"archive of {kind}", "entries": len(sizes), unit: sum(sizes)}
    raise SenoneError("is damaged, or is none of the kinds of file that senone knows", path)


def _fst(reader: Reader) -> Facts:
    header = Header.read(Reader(reader.data, reader.name))
    if header.kind not in PARSERS or header.arc_type != "standard":
        return {"type": f"FST ({header.kind}, {header.arc_type} arcs), which senone can't use"}
    fst = parse_fst(reader)
    return {"type": f"FST ({header.kind})", "states": fst.num_states, "arcs": len(fst.arcs)}


def _tree(reader: Reader) -> Facts:
    tree = Tree.read(reader)
    return {
        "type": "decision tree",
        "pdfs": tree.num_pdfs,
        "context width": tree.width,
        "central position": tree.centre,
    }


def _extractor(reader: Reader) -> Facts:
    gaussians, features, dim = Extractor.read(reader).projections.shape
    return {"type": "i-vector extractor", "ivector dim": dim, "feature dim": features, "Gaussians": gaussians}


def _mixtures(mixtures: Mixtures) -> Facts:
    count = len(mixtures.weights)
    return {"feature dim": mixtures.dim, "Gaussians": count, "parameters": count * (2 * mixtures.dim + 1)}


def _network(network: Network) -> Facts:
    program = lower(network)
    left, right = program.context
    plan = make_plan(program)
    kinds = Counter(component.kind.replace("Component", "") for component in network.components.values())
    recurrence = "forwards" if any(stage.lags for stage in plan.stages) else "none"
    return {f"{name} dim": dim for name, dim in sorted(network.input_dims().items())} | {
        "output dim": plan.ops[plan.outputs["output"].op].dim,
        "left context": left,
        "right context": right,
        "recurrence": "backwards" if plan.recurs_backwards else recurrence,
        "parameters": network.num_parameters,
        "components": ", ".join(f"{count} {kind}" for kind, count in kinds.items()),
    }


def _acoustic_model(reader: Reader) -> Facts:
    transitions = TransitionModel.read(reader)
    facts: Facts = {
        "pdfs": transitions.num_pdfs,
        "phones": len(transitions.topology.hmms),
        "transition ids": transitions.num_ids,
    }
    if reader.at_end():
        return {"type": "transition model"} | facts
    if reader.peek() == "<DIMENSION>":
        return {"type": "GMM acoustic model"} | facts | _mixtures(Mixtures.read(reader))
    model = NetworkModel.read_after(transitions, reader)
    family = "nnet2" if model.nnet2 else "nnet3 chain" if transitions.topology.has_loop_pdfs else "nnet3"
    return {"type": f"{family} acoustic model"} | facts | _network(model.network)


def _symbols(folder: Path) -> Facts:
    paths = {name: folder / f"{name}.txt" for name in ("words", "phones")}
    tables = {name: SymbolTable.read(path) for name, path in paths.items() if path.exists()}
    if (path := folder / "Gr.fst").exists():
        inside: dict[str, int] = {}
        Reader(mapped(path), path).parse(lambda reader: Header.read(reader, inside))
        tables |= {"words": SymbolTable(inside)} if inside else {}
    special = ("<eps>", "<s>", "</s>")
    return {
        name: sum(s not in special and not is_disambiguation(s) for s in table.ids) for name, table in tables.items()
    }


def _graph(folder: Path) -> Facts:
    files = {"graph": "HCLG.fst"} if (folder / "HCLG.fst").exists() else {name: name for name in ("HCLr.fst", "Gr.fst")}
    return _symbols(folder) | {
        f"{part} {name}": value
        for part, file in files.items()
        for name, value in describe(folder / file).items()
        if name != "type"
    }


def _model_folder(folder: Path) -> Facts:
    layout, description = Layout(folder), read_description(folder)
    origin = "senone model" if description else "Vosk model" if layout.am != folder else "Kaldi experiment folder"
    facts: Facts = {"type": "Kaldi online folder" if layout.online_config and layout.am == folder else origin}
    facts |= {key: description[key] for key in ("recipe", "hours") if key in description}
    facts |= {("acoustic model" if name == "type" else name): value for name, value in describe(layout.model).items()}
    if layout.online_config or _has(folder, "conf/mfcc.conf", "conf/fbank.conf", "mfcc.conf"):
        setup = layout.online_setup()
        features = f"{setup.features.dim} {type(setup.features).__name__.removesuffix('Options').lower()}"
        facts |= {
            "features": f"{features}, online CMVN" if setup.cmvn else features,
            "sample rate": int(setup.features.sample_frequency),
        }
        facts |= {"ivector dim": setup.ivectors.extractor.dim} if setup.ivectors else {}
    facts |= {
        name.replace("_", " "): layout.settings[name].value
        for name in ("frame_subsampling_factor", "acoustic_scale")
        if name in layout.settings
    }
    if layout.is_packed:
        return facts | _symbols(layout.lang) | {"graph": "built at first use", "folder": folder}
    try:
        graph = layout.graph
    except SenoneError as error:
        return facts | {"graph": str(error).partition(": ")[2]}
    return facts | _graph(graph)


def _has(folder: Path, *names: str) -> bool:
    return any((folder / name).exists() for name in names)


def is_corpus(path: Path) -> bool:
    """Any folder that is nothing else."""
    return path.is_dir() and not _has(path, *_OF_MODELS, *_OF_GRAPHS, "L.fst", *_TELLING)


def _folder(folder: Path) -> Facts:
    if _has(folder, *_OF_MODELS):
        return _model_folder(folder)
    if _has(folder, *_OF_GRAPHS):
        return {"type": "graph folder"} | _graph(folder)
    if _has(folder, "L.fst"):
        grammar = "G.fst" if _has(folder, "G.fst") else "none"
        return {"type": "lang folder"} | _symbols(folder) | {"language model": grammar}
    name = next((name for name in _TELLING if _has(folder, name)), _TELLING[0])
    return describe(folder / name) | {"described": name}
