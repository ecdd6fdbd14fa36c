"""Where things are in a model's folder: senone's and Vosk's layout, Vosk's old flat one, or Kaldi's online one."""

import json
from functools import cached_property
from pathlib import Path

from senone.errors import SenoneError
from senone.graph import packed
from senone.io.files import StrPath, read_bytes
from senone.io.text import read_integer
from senone.options import Setting, flag, parse_settings, read_config
from senone.recognize.network_scoring import ScoringOptions
from senone.recognize.online_setup import OnlineSetup, is_feature_setting, kaldi_setup, vosk_setup
from senone.recognize.result_options import ResultOptions
from senone.search.search import SearchOptions

FORMAT = 1
DESCRIPTION = "senone.json"
BUILT_IN = Path(__file__).parents[1] / "english"
SCORING_CONFIG = "conf/scoring.conf"

_ONLINE_CONFIGS = ("online.conf", "online_nnet2_decoding.conf")
_FLAT_VOSK = (
    "--beam=13 --max-active=7000 --acoustic-scale=1 --frame-subsampling-factor=3 "
    "--endpoint.silence-phones=1:2:3:4:5:6:7:8:9:10"
)
# These shape Kaldi's own bookkeeping, and none bears on a result.
_BOOKKEEPING = ("prune_interval", "hash_ratio", "memory_pool_", "optimization.", "computation.")
_LOGGING = ("print_args", "verbose", "debug_")
# Lattices are always determinised, and to the same paths.
_DETERMINISING = ("determinize", "phone_determinize", "word_determinize", "minimize", "delta")


def model_folder(path: StrPath | None) -> Path:
    """The built-in English model's, where none is named."""
    if path is None and not (BUILT_IN / DESCRIPTION).exists():
        raise SenoneError("this copy of senone lacks its built-in English model: name a model with --model", BUILT_IN)
    return BUILT_IN if path is None else Path(path)


def read_description(folder: Path) -> dict:
    """`senone.json`, or nothing for a folder that senone did not make."""
    path = folder / DESCRIPTION
    if not path.exists():
        return {}
    try:
        description = json.loads(read_bytes(path))
        newer = description["format"] > FORMAT
    except (ValueError, LookupError, TypeError):
        raise SenoneError("is damaged", path) from None
    if newer:
        raise SenoneError(f"has format {description['format']}, which needs a newer senone than this", path)
    return description


def _is_known(setting: str) -> bool:
    if setting in SearchOptions.model_fields or setting in ScoringOptions.model_fields or is_feature_setting(setting):
        return True
    return setting.startswith(("endpoint.", *_BOOKKEEPING, *_LOGGING, *_DETERMINISING))


class Layout:
    def __init__(
        self,
        folder: Path,
        graph: Path | None = None,
        lang: Path | None = None,
        name: str = "final.mdl",
        online_config: Path | None = None,
        unfinished: bool = False,
    ):
        if not folder.is_dir():
            raise SenoneError("a model is a folder, not a file" if folder.exists() else "no such folder", folder)
        if not (unfinished or read_description(folder).get("complete", True)):
            command = "graph" if "graph" in read_description(folder) else "train"
            raise SenoneError(f"the `senone {command}` that was writing it has not finished: run it again", folder)
        self.folder, self._graph, self._lang = folder, graph, lang
        self.am = folder / "am" if (folder / "am" / name).exists() else folder
        self.model = self.am / name
        if not self.model.exists():
            raise SenoneError(f"is not a model: it has neither am/{name} nor {name}", folder)
        usual = (folder / "conf" / file for file in _ONLINE_CONFIGS)
        self.online_config = online_config or next(filter(Path.exists, usual), None)

    @property
    def is_packed(self) -> bool:
        """Whether the graph is built at first use."""
        return (self.folder / packed.LM).exists() and not self._graph

    @cached_property
    def graph(self) -> Path:
        """The folder with `HCLG.fst` and `words.txt`, or with `HCLr.fst` and `Gr.fst`."""
        if self._graph:
            return self._graph.parent if self._graph.is_file() else self._graph
        if self.is_packed:
            return packed.unpacked_graph(self.folder)
        for folder in (self.folder / "graph", self.folder):
            if (folder / "HCLG.fst").exists() or (folder / "HCLr.fst").exists():
                return folder
        raise SenoneError("has no graph/HCLG.fst: name a graph's folder with --graph", self.folder)

    @property
    def lang(self) -> Path:
        if self._lang is None and not (self.folder / "lang").is_dir():
            raise SenoneError("has no lexicon: name a `lang` folder with --lang", self.folder)
        return self._lang or self.folder / "lang"

    @property
    def grammar(self) -> Path:
        """The G.fst that the graph was built from."""
        folders = self._lang, self.graph, *([] if self._graph else [self.folder / "rescore"])
        if path := next((folder / "G.fst" for folder in folders if folder and (folder / "G.fst").exists()), None):
            return path
        message = "lacks the G.fst that rescoring must take out: name its `lang` folder with --lang"
        raise SenoneError(message, self.graph)

    @property
    def aligner(self) -> Path | None:
        """The GMM with 10 ms frames that senone keeps beside a network."""
        return self.folder / "align" if (self.folder / "align" / "final.mdl").exists() else None

    @property
    def phones(self) -> Path | None:
        """The phone set that the acoustic model was trained with."""
        places = self.am, self.folder / "lang", self.folder / "graph"
        return next((path for folder in places if (path := folder / "phones.txt").exists()), None)

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """All that the folder says about features and decoding."""
        settings = read_config(self.online_config) if self.online_config else {}
        if (stated := self.am / "frame_subsampling_factor").exists():
            settings["frame_subsampling_factor"] = Setting(str(read_integer(stated)), stated, None)
        if (self.folder / "conf" / "model.conf").exists():
            settings |= read_config(self.folder / "conf" / "model.conf")
        elif (self.folder / "mfcc.conf").exists() and (self.folder / "ivector").is_dir():
            settings |= parse_settings((None, word) for word in _FLAT_VOSK.split())
        for name, setting in settings.items():
            if not _is_known(name):
                raise SenoneError(f"{flag(name)} is not a supported option", setting.path, setting.line)
        # Kaldi and Vosk would refuse this option in their own files.
        if (self.folder / SCORING_CONFIG).exists():
            scoring = read_config(self.folder / SCORING_CONFIG)
            ResultOptions.checked(scoring)
            settings |= {name: value for name, value in scoring.items() if name == "insertion_penalty"}
        return settings

    def online_setup(self) -> OnlineSetup:
        if self.online_config:
            return kaldi_setup(self.settings, self.folder)
        return vosk_setup(self.folder, self.am, self.settings)
