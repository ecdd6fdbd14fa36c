"""How a network's input is made from audio, read from a Kaldi online config or from Vosk's fixed layout."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from senone.errors import SenoneError
from senone.features.cmvn import OnlineCmvnOptions, check_stats
from senone.features.options import FbankOptions, FeatureOptions, MfccOptions
from senone.gmm.ivectors import FILES, IvectorModel, IvectorOptions, paths_in
from senone.io.kaldi import read_matrix
from senone.options import Numbers, Options, Setting, flag, read_config

VOSK_IVECTORS = IvectorOptions(max_count=100)
_VOSK_SILENCE_WEIGHT = 1e-3
_WEIGHTING = "ivector_silence_weighting."
_FILE_OPTIONS = (
    "mfcc_config",
    "fbank_config",
    "cmvn_config",
    "global_cmvn_stats",
    "ivector_extraction_config",
)


class SilenceWeighting(Options):
    """How much the frames that the search takes for silence count in i-vectors."""

    silence_phones: Annotated[tuple[int, ...], Numbers] = ()
    silence_weight: float = Field(1, ge=0, le=1)
    max_state_duration: float = -1
    """If positive, a run of this many frames in one state counts as silence too."""

    @property
    def active(self) -> bool:
        return bool(self.silence_phones) and self.silence_weight != 1


class _Kind(Options):
    feature_type: Literal["mfcc", "fbank"] = "mfcc"
    add_pitch: Literal[False, "false"] = False


@dataclass(frozen=True, eq=False)
class OnlineSetup:
    features: FeatureOptions
    cmvn: tuple[np.ndarray, OnlineCmvnOptions] | None = None
    ivectors: IvectorModel | None = None
    silence: SilenceWeighting = field(default_factory=SilenceWeighting)

    @property
    def dim(self) -> int:
        return self.features.dim + (self.ivectors.extractor.dim if self.ivectors else 0)


def resolve(setting: Setting, folder: Path) -> Path:
    """The file in `folder` that a config names. Its path may come from the machine that made the model."""
    if setting.value.endswith("|"):
        raise SenoneError("names a command, and commands in models are never run", setting.path, setting.line)
    parts = [part for part in PurePosixPath(setting.value.replace("\\", "/")).parts if part.strip("/.")]
    for first in range(len(parts)):
        if (path := folder.joinpath(*parts[first:])).is_file():
            return path
    raise SenoneError(f"{setting.value} is not in the model's folder: copy it there", setting.path, setting.line)


def _read_stats(path: Path, features: FeatureOptions) -> np.ndarray:
    stats = read_matrix(path, np.float64)
    check_stats(stats, features.dim, path)
    return stats


def _read_ivectors(paths: dict[str, Path], options: IvectorOptions, features: FeatureOptions) -> IvectorModel:
    model = IvectorModel.read(paths, options)
    check_stats(model.input.global_stats, features.dim, paths["global_cmvn_stats"])
    return model


def _read_ivector_config(path: Path, folder: Path, features: FeatureOptions) -> IvectorModel:
    settings = read_config(path)
    if lacking := [flag(name) for name in FILES if name not in settings]:
        raise SenoneError(f"lacks {', '.join(lacking)}", path)
    paths = {name: resolve(settings.pop(name), folder) for name in FILES}
    return _read_ivectors(paths, IvectorOptions.checked(settings), features)


def is_feature_setting(name: str) -> bool:
    return name in _FILE_OPTIONS or name in _Kind.model_fields or name.startswith(_WEIGHTING)


def kaldi_setup(settings: dict[str, Setting], folder: Path) -> OnlineSetup:
    """From the settings of `online.conf` or `online_nnet2_decoding.conf`."""
    kind = _Kind.among(settings).feature_type
    paths = {
        name: resolve(settings[name], folder) for name in _FILE_OPTIONS if name in settings and settings[name].value
    }
    options_class = MfccOptions if kind == "mfcc" else FbankOptions
    features = options_class.read(paths[f"{kind}_config"]) if f"{kind}_config" in paths else options_class()
    cmvn = ivectors = None
    if "cmvn_config" in paths:
        if "global_cmvn_stats" not in paths:
            raise SenoneError("--cmvn-config needs --global-cmvn-stats", settings["cmvn_config"].path)
        cmvn = _read_stats(paths["global_cmvn_stats"], features), OnlineCmvnOptions.read(paths["cmvn_config"])
    if "ivector_extraction_config" in paths:
        ivectors = _read_ivector_config(paths["ivector_extraction_config"], folder, features)
    weighting = {
        name.removeprefix(_WEIGHTING): value for name, value in settings.items() if name.startswith(_WEIGHTING)
    }
    return OnlineSetup(features, cmvn, ivectors, SilenceWeighting.checked(weighting))


def read_feature_config(*folders: Path) -> FeatureOptions:
    """The first `mfcc.conf` or `fbank.conf` in `folders`."""
    for folder in folders:
        if (folder / "pitch.conf").exists():
            raise SenoneError("pitch features are not supported", folder / "pitch.conf")
        if (folder / "mfcc.conf").exists():
            return MfccOptions.read(folder / "mfcc.conf")
        if (folder / "fbank.conf").exists():
            return FbankOptions.read(folder / "fbank.conf")
    raise SenoneError(
        "no such file: it must hold the feature options that the model was trained with",
        folders[-1] / "mfcc.conf",
    )


def vosk_setup(folder: Path, am: Path, settings: dict[str, Setting]) -> OnlineSetup:
    """Vosk has no config for this: files that are present are used, with settings of its own."""
    features = read_feature_config(folder, folder / "conf")
    cmvn = ivectors = None
    if (am / "global_cmvn.stats").exists():
        cmvn = _read_stats(am / "global_cmvn.stats", features), OnlineCmvnOptions()
    if (folder / "ivector" / "final.ie").exists():
        ivectors = _read_ivectors(paths_in(folder / "ivector"), VOSK_IVECTORS, features)
    phones = settings.get("endpoint.silence_phones", "")
    silence = SilenceWeighting.checked({"silence_phones": phones, "silence_weight": _VOSK_SILENCE_WEIGHT})
    return OnlineSetup(features, cmvn, ivectors, silence)
