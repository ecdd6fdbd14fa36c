"""The acoustic models in a folder, with the user's options."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from senone.errors import SenoneError, require_extra, some
from senone.gmm.model import GmmModel
from senone.io.text import read_integers
from senone.lang.symbols import check_phones_compatible
from senone.nnet.compiled import NetworkFile
from senone.nnet.devices import chosen_device
from senone.options import flag
from senone.recognize.acoustics import Acoustics
from senone.recognize.calibration import CONFIG, Calibration
from senone.recognize.gmm_acoustics import GmmAcoustics
from senone.recognize.layout import Layout
from senone.recognize.network_acoustics import NetworkAcoustics
from senone.recognize.network_scoring import NetworkScoring, ScoringOptions
from senone.recognize.noise_gate import Silence
from senone.recognize.online_setup import SilenceWeighting, read_feature_config
from senone.recognize.result_options import ResultOptions
from senone.search.endpoints import EndpointOptions
from senone.search.forced import AlignOptions
from senone.search.scorers import network_scorer
from senone.search.search import Scorer, SearchOptions

_CHAIN_SCALES = {"acoustic_scale": 1, "self_loop_scale": 1}
_MEMORY_SECONDS = 60.0  # so that the i-vector of a long stream follows a change of speaker
_SILENCE_LEAD = 3  # in each frame, on the scale of the graph's costs


class Parts:
    def __init__(self, layout: Layout, options: dict[str, Any]):
        self.layout = layout
        self.options = {
            name: value for name, value in options.items() if value is not None and (name, value) != ("device", "cpu")
        }
        kinds = SearchOptions, ResultOptions, ScoringOptions, AlignOptions
        for name in self.options:
            if not any(name in kind.model_fields for kind in kinds):
                raise SenoneError(f"{flag(name)} is not a supported option")
        for kind in kinds:
            kind.among(self.options)
        self.file = NetworkFile(layout.model)

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.read(path) if (path := self.layout.folder / CONFIG).exists() else Calibration()

    @property
    def scales(self) -> dict[str, Any]:
        return _CHAIN_SCALES if self.file.transitions.topology.is_chain else {}

    def check_phones(self, folder: Path) -> None:
        if self.layout.phones and (folder / "phones.txt").exists():
            check_phones_compatible(self.layout.phones, folder / "phones.txt")

    def gmm(
        self, folder: Path, decoding: bool, second_pass: Callable[[np.ndarray], Scorer] | None = None
    ) -> GmmAcoustics:
        if idle := sorted(self.options.keys() & ScoringOptions.model_fields.keys()):
            raise SenoneError(f"this model has no use for {some(map(flag, idle))}, which are for online networks")
        root = self.layout.folder
        model, features = GmmModel.read(folder), read_feature_config(folder, root / "conf")
        rows = read_integers(self.layout.lang / "phones" / "silence.int") if model.unadapted else []
        silence = [phone for row in rows for phone in row]
        # Where the words are not known, the adapted model finds better ones to adapt by.
        return GmmAcoustics(model, features, silence, second_pass, passes=2 if decoding else 1)

    def scoring(self) -> NetworkScoring:
        return NetworkScoring(self.file, ScoringOptions.among(self.layout.settings | self.options))

    def acoustics(self, decoding: bool) -> Acoustics:
        """Only decoding weights silence in i-vectors: an aligner's paths are not to be trusted until their end."""
        layout, file = self.layout, self.file
        if not file.is_network:
            return self.gmm(layout.am, decoding)
        if file.nnet2 and layout.aligner and not layout.online_config:
            return self.gmm(layout.aligner, decoding, lambda frames: network_scorer(file.compiled(1), frames))
        setup = layout.online_setup()
        if decoding:
            silence, memory = self._silence(), _MEMORY_SECONDS
        else:
            setup = replace(setup, silence=SilenceWeighting())
            silence, memory = None, np.inf
        scoring = self.scoring()
        if scoring.options.device == "cpu":
            return NetworkAcoustics(scoring, setup, silence=silence, memory=memory)
        require_extra("train", "--device cuda", "torch")
        from senone.recognize.batched_acoustics import BatchedAcoustics

        return BatchedAcoustics(scoring, setup, silence, memory, chosen_device("cuda"))

    def _silence(self) -> Silence | None:
        """The phone of pauses. Where the graph's folder does not name it, it is the first of the silence phones."""
        path, model = self.layout.graph / "phones" / "optional_silence.int", self.file.transitions
        listed = EndpointOptions.from_settings(self.layout.settings).silence_phones[:1]
        phones = [phone for row in read_integers(path) for phone in row] if path.exists() else listed
        scale = SearchOptions.among(self.scales | self.layout.settings | self.options).acoustic_scale
        return Silence(np.unique(model.pdf[np.isin(model.phone, phones)]), _SILENCE_LEAD / scale) if phones else None
