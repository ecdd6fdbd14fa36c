"""An acoustic model, from any folder that senone can load, in the one layout that Kaldi and Vosk load too."""

from pathlib import Path

from senone.features.options import FeatureOptions, MfccOptions
from senone.gmm.ivectors import FILES
from senone.io.files import copy
from senone.io.kaldi import write_array
from senone.nnet.compiled import NetworkFile
from senone.options import write_config
from senone.recognize.layout import Layout, read_description
from senone.recognize.online_setup import OnlineSetup, is_feature_setting, read_feature_config
from senone.training.model_folder import DECODING

_FOLDERS = ("am", "conf", "ivector", "align")
_NOTICES = ("README*", "LICEN[CS]E*", "COPYING*", "NOTICE*")
_GMM_FILES = ("final.alimdl", "final.mat", "cmvn_opts", "delta_opts", "splice_opts")
_ENDPOINT_PHONES = "endpoint.silence_phones"


def copy_acoustic_model(layout: Layout, file: NetworkFile, silence: list[int], target: Path) -> None:
    """All but the graph and the lexicon. `silence` serves for endpoints where the model names no phones for them."""
    source = layout.folder
    for path in (path for pattern in _NOTICES for path in source.glob(pattern)):
        copy(path, target / path.name)
    if layout.am != source and (layout.online_config or read_description(source)):
        for name in (name for name in _FOLDERS if (source / name).is_dir()):
            copy(source / name, target / name)
        return

    for name in ("final.mdl", "tree", "den.fst", *(() if file.is_network else _GMM_FILES)):
        if (layout.am / name).exists():
            copy(layout.am / name, target / "am" / name)
    stated = {name: setting.value for name, setting in layout.settings.items() if not is_feature_setting(name)}
    settings: dict[str, object] = {**DECODING, _ENDPOINT_PHONES: ":".join(map(str, silence))}
    if file.natural_subsampling > 1:
        settings |= {"acoustic_scale": 1, "frame_subsampling_factor": file.natural_subsampling}
    settings |= stated
    write_config(target / "conf" / "model.conf", settings)
    if file.is_network:
        online = write_input(layout.online_setup(), target) | {_ENDPOINT_PHONES: settings[_ENDPOINT_PHONES]}
        write_config(target / "conf" / ("online_nnet2_decoding.conf" if file.nnet2 else "online.conf"), online)
    else:
        _write_features(read_feature_config(layout.am, source / "conf"), target)


def _write_features(features: FeatureOptions, target: Path) -> dict[str, object]:
    kind = "mfcc" if isinstance(features, MfccOptions) else "fbank"
    features.write(target / "conf" / f"{kind}.conf", always=["sample_frequency"])
    return {"feature_type": kind, f"{kind}_config": f"conf/{kind}.conf"}


def write_input(setup: OnlineSetup, target: Path) -> dict[str, object]:
    """Write the files where Vosk looks for them, and return the options through which Kaldi finds them."""
    online = _write_features(setup.features, target)
    if setup.cmvn:
        stats, conf = "am/global_cmvn.stats", "conf/cmvn.conf"
        online |= {"global_cmvn_stats": stats, "cmvn_config": conf}
        write_array(target / stats, setup.cmvn[0])
        setup.cmvn[1].write(target / conf)
    if setup.ivectors:
        online["ivector_extraction_config"] = conf = "conf/ivector_extractor.conf"
        setup.ivectors.write(target / "ivector")
        files = {option: f"ivector/{name}" for option, name in FILES.items()}
        write_config(target / conf, files | setup.ivectors.options.model_dump(exclude_defaults=True))
    if setup.silence.active:
        weighting = setup.silence.model_dump() | {"silence_phones": ":".join(map(str, setup.silence.silence_phones))}
        online |= {f"ivector_silence_weighting.{name}": value for name, value in weighting.items()}
    return online
