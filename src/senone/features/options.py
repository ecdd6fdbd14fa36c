"""The options of MFCC and filterbank features, under Kaldi's names and with its defaults."""

from typing import Literal, Self

from pydantic import Field, model_validator

from senone.io.audio import HIGHEST_RATE, LOWEST_RATE
from senone.options import Options


class SpectralOptions(Options):
    """What MFCCs and filterbanks share."""

    sample_frequency: float = Field(16000, ge=LOWEST_RATE, le=HIGHEST_RATE)
    frame_length: float = Field(25, gt=0, le=1000)
    frame_shift: float = Field(10, gt=0, le=1000)
    snip_edges: bool = True
    dither: float = Field(1, ge=0)
    """The noise is the same on every run, so the same audio gives the same features."""
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = Field(0.97, ge=0, le=1)
    window_type: Literal["povey", "hamming", "hanning", "sine", "rectangular", "blackman"] = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    num_mel_bins: int = Field(23, ge=3, le=1024)
    low_freq: float = Field(20, ge=0)
    high_freq: float = 0
    """Zero or less counts down from the Nyquist frequency."""
    vtln_warp: float = Field(1, gt=0)
    vtln_low: float = 100
    vtln_high: float = -500
    use_energy: bool = True
    energy_floor: float = Field(0, ge=0)
    raw_energy: bool = True
    htk_compat: bool = False
    allow_downsample: bool = False
    allow_upsample: bool = False
    """Both are read for Kaldi's sake: senone resamples whatever they say."""

    @property
    def window_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def shift_samples(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_shift)

    @property
    def frame_seconds(self) -> float:
        return self.shift_samples / self.sample_frequency

    @property
    def fft_size(self) -> int:
        size = self.window_samples
        return 1 << (size - 1).bit_length() if self.round_to_power_of_two else size

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    @model_validator(mode="after")
    def _check_band(self) -> Self:
        if not self.low_freq < self.top_freq <= self.sample_frequency / 2:
            raise ValueError("--low-freq and --high-freq must give a band below half the sample frequency")
        if self.window_samples < 2 or self.shift_samples < 1:
            raise ValueError("--frame-length or --frame-shift is too short for the sample frequency")
        if self.fft_size % 2:
            raise ValueError("--round-to-power-of-two=false needs a frame of an even number of samples")
        return self


class MfccOptions(SpectralOptions):
    num_ceps: int = Field(13, ge=1)
    cepstral_lifter: float = 22

    @property
    def dim(self) -> int:
        return self.num_ceps

    @model_validator(mode="after")
    def _check_ceps(self) -> Self:
        if self.num_ceps > self.num_mel_bins:
            raise ValueError("--num-ceps can't exceed --num-mel-bins")
        return self


class FbankOptions(SpectralOptions):
    use_energy: bool = False
    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy


FeatureOptions = MfccOptions | FbankOptions
