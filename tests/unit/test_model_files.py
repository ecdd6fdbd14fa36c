"""The small files of a model, as people edit them and mix them up."""

import numpy as np
import pytest
from support import write

from senone.errors import SenoneError
from senone.features.cmvn import cmvn_stats
from senone.features.options import MfccOptions
from senone.gmm.front_end import FrontEnd
from senone.io.kaldi import write_array
from senone.lattice.word_times import WordBoundaries
from senone.options import read_config
from senone.recognize.online_setup import vosk_setup

FRAMES = np.ones((5, 3), "f4")


def test_a_comment_may_be_glued_to_a_value_that_cannot_hold_it(tmp_path):
    path = write(tmp_path / "c", "--dither=0#none at all\n--window-type=sine#a#b\n--htk-compat#why\n")
    assert MfccOptions.read(path) == MfccOptions(dither=0, window_type="sine", htk_compat=True)
    assert read_config(write(path, "--mfcc-config=/C#/mfcc.conf #x"))["mfcc_config"].value == "/C#/mfcc.conf"
    with pytest.raises(SenoneError, match="c:1: --dither=lots: "):
        MfccOptions.read(write(path, "--dither=lots#why"))


def test_statistics_and_transforms_that_do_not_fit_are_named(tmp_path):
    write_array(tmp_path / "final.mat", np.eye(4))
    with pytest.raises(SenoneError, match=r"final\.mat: a transform of 4 columns"):
        FrontEnd.read(tmp_path).apply(FRAMES, cmvn_stats(FRAMES))
    with pytest.raises(SenoneError, match=r"cmvn\.scp: .* dimension 3"):
        FrontEnd().apply(FRAMES, cmvn_stats(FRAMES[:, :2]))
    write(tmp_path / "mfcc.conf", "--num-ceps=13")
    for stats, cause in ((cmvn_stats(FRAMES), "dimension 13"), (np.zeros((2, 14)), "count no frames")):
        write_array(tmp_path / "global_cmvn.stats", stats)
        with pytest.raises(SenoneError, match=rf"global_cmvn\.stats: .*{cause}"):
            vosk_setup(tmp_path, tmp_path, {})


def test_word_boundaries_may_be_parted_by_tabs(tmp_path):
    write(tmp_path / "phones/word_boundary.int", "1\tnonword\n2\tbegin\n3  end\n")
    assert WordBoundaries(tmp_path).spans([1, 2, 3], [7]) == [range(1, 3)]


def test_a_lexicon_that_is_cut_short_is_named(tmp_path):
    write(tmp_path / "phones/align_lexicon.int", "7 7 2 3\n8")
    with pytest.raises(SenoneError, match=r"align_lexicon\.int: expected"):
        WordBoundaries(tmp_path).spans([2, 3], [7])
