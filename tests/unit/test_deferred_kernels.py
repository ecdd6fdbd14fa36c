import pickle
import subprocess
import sys

import numpy as np
import pytest

from senone.features.cmvn import OnlineCmvnOptions
from senone.features.context import ExactTransform, SpliceOptions, Transform
from senone.gmm.ivectors import UbmInput, paths_in
from senone.search import history


def loaded_by(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_importing_kernels_does_not_import_numba():
    assert "numba" not in loaded_by("import senone.search.search, senone.features.spectral")


def test_copying_a_data_directory_needs_no_numerical_library(tmp_path):
    (tmp_path / "utt2spk").write_text("a s\n")
    arguments = ["steps", "copy_data_dir", str(tmp_path), str(tmp_path / "copy")]
    assert not {"numpy", "cyclopts"} & loaded_by(f"from senone.cli.main import run; assert not run({arguments})")


def test_a_cached_kernel_loads_without_scipys_linear_algebra():
    code = "import numpy as np; from senone.gmm.ivector_kernels import best_gaussians as f; f(np.ones((1, 2), 'f4'), 1)"
    loaded_by(code)
    assert not {"scipy.linalg", "numba.np.arrayobj"} & loaded_by(code)


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(history.trace_back)) is history.trace_back


@pytest.mark.parametrize(("frames", "rows", "offset"), [(0, 3, 0), (1, 16, 1), (6, 17, 0), (9, 40, 1)])
def test_the_exact_transform_is_the_plain_one_however_frames_are_grouped(frames, rows, offset):
    rng = np.random.default_rng(frames)
    block, matrix = rng.standard_normal((frames, 7), "f4"), rng.standard_normal((rows, 7 + offset), "f4")
    whole = (exact := ExactTransform(7, matrix)).push(block)
    np.testing.assert_allclose(whole, Transform(7, matrix).push(block), atol=1e-5)
    assert all(np.array_equal(exact.push(block[t : t + 1])[0], whole[t]) for t in range(frames))


def test_splice_opts_are_one_line_for_kaldis_scripts(tmp_path):
    splice = SpliceOptions(left_context=1, right_context=4)
    UbmInput(np.ones((2, 3)), OnlineCmvnOptions(), splice, np.eye(2, 12)).write(tmp_path)
    assert (tmp_path / "splice_opts").read_text() == "--left-context=1 --right-context=4\n"
    assert UbmInput.read(paths_in(tmp_path)).splice == splice
