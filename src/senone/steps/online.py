"""Steps that make online folders, which hold all that it takes to go from audio to scores."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from senone.errors import SenoneError
from senone.features.cmvn import OnlineCmvnOptions
from senone.features.options import FbankOptions, MfccOptions
from senone.gmm.ivectors import FILES, paths_in
from senone.graph.lang import Lang
from senone.io.files import copy, require_files
from senone.lang.symbols import check_same_phones
from senone.options import write_config
from senone.recognize.layout import Layout
from senone.recognize.parts import Parts
from senone.steps.ivectors import CMVN_MARKER, SelectionOptions, write_extractor_config

NNET2_CONFIG = "online_nnet2_decoding.conf"


class PrepareOptions(SelectionOptions):
    feature_type: Literal["mfcc", "fbank"] = "mfcc"
    add_pitch: Literal[False, "false"] = False
    mfcc_config: Path = Path("conf/mfcc.conf")
    fbank_config: Path = Path("conf/fbank.conf")
    online_cmvn_config: Path | None = None
    """By default the extractor's."""
    max_count: float = Field(100, ge=0)
    iter: str = "final"


def _prepare(name: str, lang: Path, folders: list[Path], options: PrepareOptions) -> None:
    *given, source, out = folders
    extractor, kind, conf = next(iter(given), None), options.feature_type, out / "conf"
    feature_config = options.mfcc_config if kind == "mfcc" else options.fbank_config
    model = source / f"{options.iter}.mdl"
    extractor_files = list(paths_in(extractor).values()) if extractor else []
    require_files(lang / "phones.txt", model, source / "tree", feature_config, *extractor_files)
    check_same_phones(lang, source)
    (MfccOptions if kind == "mfcc" else FbankOptions).read(feature_config)
    stated = [path for path in (options.online_cmvn_config, extractor and extractor / FILES["cmvn_config"]) if path]
    if len(cmvn := {OnlineCmvnOptions.read(path) for path in stated}) > 1:
        raise SenoneError(f"differs from the extractor's {stated[1]}", stated[0])

    copy(model, out / "final.mdl")
    copy(lang / "phones.txt", out / "phones.txt")
    copy(feature_config, conf / f"{kind}.conf")
    for file in ("tree", "frame_subsampling_factor", "online_cmvn"):
        if (source / file).exists():
            copy(source / file, out / file)
    settings: dict[str, object] = {"feature_type": kind, f"{kind}_config": (conf / f"{kind}.conf").absolute()}
    if extractor:
        for path in (*extractor_files, extractor / "splice_opts", extractor / CMVN_MARKER):
            if path.exists():
                copy(path, out / "ivector_extractor" / path.name)
        settings["ivector_extraction_config"] = write_extractor_config(
            conf, out / "ivector_extractor", options.for_extractor(extractor)
        )
    settings["endpoint.silence_phones"] = ":".join(map(str, Lang(lang).phone_list("silence")))
    if (source / "online_cmvn").exists():
        copy(source / "global_cmvn.stats", out / "global_cmvn.stats")
        (cmvn.pop() if cmvn else OnlineCmvnOptions()).write(conf / "online_cmvn.conf")
        settings |= {
            "cmvn_config": (conf / "online_cmvn.conf").absolute(),
            "global_cmvn_stats": (out / "global_cmvn.stats").absolute(),
        }
    if (conf / name).exists():
        copy(conf / name, conf / f"{name}.bak")
    write_config(conf / name, settings)
    Parts(Layout(out), {}).acoustics(decoding=False)  # refuses features that don't fit the model


def prepare_nnet2(lang: Path, extractor: Path, src: Path, dir: Path | None = None, *, options: PrepareOptions) -> None:
    """Gather the nnet2 model in SRC and all that its input needs into DIR. EXTRACTOR may be left out."""
    _prepare(NNET2_CONFIG, lang, [extractor, src, *([dir] if dir else [])], options)


def prepare_nnet3(lang: Path, extractor: Path, src: Path, dir: Path | None = None, *, options: PrepareOptions) -> None:
    """Gather the nnet3 model in SRC and all that its input needs into DIR. EXTRACTOR may be left out."""
    _prepare("online.conf", lang, [extractor, src, *([dir] if dir else [])], options)
