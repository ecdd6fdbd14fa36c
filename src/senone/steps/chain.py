"""The steps that prepare chain training: its topology, its tree and its network's configuration."""

import re
import sys
from pathlib import Path

from senone.errors import SenoneError, blaming
from senone.graph.lang import Lang
from senone.hmm.topology import Topology
from senone.io.files import copy
from senone.io.job_files import read_num_jobs
from senone.io.kaldi import Writer, write_object
from senone.io.text import write_lines
from senone.nnet.files import write_nnet3
from senone.nnet.lowering import lower
from senone.nnet.xconfig import Xconfig
from senone.options import Options
from senone.runtime.workers import Workers
from senone.training.alignments import write_alignments
from senone.training.chain_tree import ChainTreeOptions, TreeShape, build_chain_tree
from senone.training.dataset import Dataset
from senone.training.gmm_stages import Rung


class XconfigOptions(Options):
    xconfig_file: Path
    config_dir: Path


def gen_topo(nonsilence: str, silence: str) -> None:
    """Print the chain topology, for two lists of phones such as 6:7:8 and 1:2:3."""
    phones = f"{nonsilence}:{silence}"
    if not re.fullmatch(r"[1-9]\d*(:[1-9]\d*)*", phones):
        raise SenoneError("expected two lists of phone numbers, such as 6:7:8 and 1:2:3")
    out = Writer(binary=False)
    Topology.chain(sorted(map(int, phones.split(":")))).write(out)
    sys.stdout.write(out.content().decode())


def build_tree(
    leaves: int, data: Path, lang: Path, ali: Path, dir: Path, *, options: TreeShape, workers: Workers
) -> None:
    """Build a tree for LANG's chain topology from the alignments in ALI, and convert them to it."""
    source = Lang(lang)
    if source.topology.shapes() != Topology.chain(source.topology.hmms).shapes():
        raise SenoneError("is not the chain topology: write that with nnet3/chain/gen_topo", lang / "topo")
    dataset = Dataset.read(data)
    rung = Rung(dataset, source, dir, workers)
    converted = build_chain_tree(rung, ali, ChainTreeOptions(num_leaves=leaves, **dict(options)))
    write_alignments(dir, dataset.ids_by_speaker(), dict(converted), {}, read_num_jobs(ali) or 1)
    copy(lang / "phones.txt", dir / "phones.txt")
    write_lines(dir / "frame_subsampling_factor", [str(options.frame_subsampling_factor)])


def xconfig_to_configs(*, options: XconfigOptions) -> None:
    """Check --xconfig-file. --config-dir gets its copy `xconfig`, its context `vars` and a network `ref.raw`."""
    network, folder = Xconfig.read(options.xconfig_file).network, options.config_dir
    with blaming(options.xconfig_file):
        left, right = lower(network).context
    copy(options.xconfig_file, folder / "xconfig")
    write_lines(folder / "vars", [f"model_left_context={left}", f"model_right_context={right}"])
    write_object(folder / "ref.raw", lambda out: write_nnet3(out, network))
