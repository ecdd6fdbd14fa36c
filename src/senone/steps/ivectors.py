"""Steps that train an i-vector extractor, and run it."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from senone.features.cmvn import OnlineCmvnOptions
from senone.features.context import SpliceOptions
from senone.gmm.ivectors import FILES, IvectorModel, IvectorOptions, UbmInput, paths_in
from senone.gmm.mixtures import Mixtures
from senone.io.files import write_bytes
from senone.io.kaldi import read_object, write_object
from senone.options import Options, Words, write_config
from senone.runtime.workers import Workers
from senone.steps.ivector_folder import write_extractor_id, write_ivectors
from senone.training.dataset import Dataset
from senone.training.ivector_stages import (
    ExtractorOptions,
    PcaOptions,
    UbmOptions,
    global_stats,
    train_extractor,
    train_pca,
    train_ubm,
)
from senone.training.network_inputs import extract_ivectors

CMVN_MARKER = "online_cmvn_iextractor"


class PcaStepOptions(PcaOptions):
    splice_opts: Annotated[SpliceOptions, Words] = SpliceOptions()
    online_cmvn_opts: Annotated[OnlineCmvnOptions, Words] = OnlineCmvnOptions()


class UbmStepOptions(UbmOptions):
    online_cmvn_config: Path | None = None
    """By default conf/online_cmvn.conf if there is one, or else that of SRC."""


class SelectionOptions(Options):
    num_gselect: int = Field(5, ge=1, le=100)
    min_post: float = Field(0.025, ge=0, lt=1)
    posterior_scale: float = Field(0.1, gt=0)
    max_count: float = Field(0, ge=0)
    ivector_period: int = Field(10, ge=1)

    def for_extractor(self, folder: Path) -> IvectorOptions:
        return IvectorOptions.among(dict(self) | {CMVN_MARKER: (folder / CMVN_MARKER).exists()})


class ExtractOptions(SelectionOptions):
    compress: bool = True


def write_extractor_config(conf: Path, extractor: Path, options: IvectorOptions) -> Path:
    """Write `ivector_extractor.conf`, with absolute paths as Kaldi's scripts do, and the two configs that it names."""
    source = UbmInput.read(paths_in(extractor))
    source.splice.write(conf / "splice.conf", always=SpliceOptions.model_fields)
    source.cmvn.write(conf / "online_cmvn.conf")
    paths = {
        option: ((conf if name.endswith(".conf") else extractor) / name).absolute() for option, name in FILES.items()
    }
    stated = options.model_dump(include={*SelectionOptions.model_fields, "max_remembered_frames"})
    write_config(conf / "ivector_extractor.conf", paths | stated | options.model_dump(exclude_defaults=True))
    return (conf / "ivector_extractor.conf").absolute()


def get_pca_transform(data: Path, dir: Path, *, options: PcaStepOptions, workers: Workers) -> None:
    """Estimate the transform from spliced, normalised features to a UBM's input."""
    train_pca(Dataset.read(data), options.online_cmvn_opts, options, workers).write(dir)


def train_diag_ubm(
    data: Path, num_gauss: int, src: Path, dir: Path, *, options: UbmStepOptions, workers: Workers
) -> None:
    """Train a diagonal UBM on the features that SRC's splice_opts and final.mat give."""
    dataset, paths = Dataset.read(data), paths_in(src)
    usual = next((path for path in (Path("conf/online_cmvn.conf"), paths["cmvn_config"]) if path.exists()), None)
    config = options.online_cmvn_config or usual
    cmvn = OnlineCmvnOptions.read(config) if config else OnlineCmvnOptions()
    source = UbmInput.with_stats(paths, global_stats(dataset, workers), cmvn)
    ubm = train_ubm(dataset, source, num_gauss, options, workers)
    source.write(dir)
    write_object(dir / FILES["diag_ubm"], ubm.write_bare)


def train_ivector_extractor(
    data: Path, ubm_dir: Path, dir: Path, *, options: ExtractorOptions, workers: Workers
) -> None:
    """Train an i-vector extractor over the UBM in UBM_DIR."""
    paths = paths_in(ubm_dir)
    source, ubm = UbmInput.read(paths), read_object(paths["diag_ubm"], Mixtures.read)
    train_extractor(Dataset.read(data), source, ubm, dir, options, workers).write(dir)
    write_extractor_id(dir, dir)
    (dir / CMVN_MARKER).unlink(missing_ok=True)
    if options.online_cmvn_iextractor:
        write_bytes(dir / CMVN_MARKER, b"")


def extract_ivectors_online(
    data: Path, extractor: Path, dir: Path, *, options: ExtractOptions, workers: Workers
) -> None:
    """Write each utterance's i-vector at every --ivector-period frames. A speaker's state carries on."""
    dataset = Dataset.read(data)
    model = IvectorModel.read(paths_in(extractor), options.for_extractor(extractor))
    write_ivectors(dir, extract_ivectors(dataset, model, workers), options.ivector_period, options.compress)
    write_extractor_config(dir / "conf", extractor, model.options)
    write_extractor_id(extractor, dir)
