"""The stages before nnet2 training: its input transform, and its shuffled examples."""

from collections.abc import Collection
from itertools import compress
from pathlib import Path

import numpy as np

from senone.errors import SenoneError, some
from senone.gmm.front_end import FrontEnd
from senone.gmm.lda import LdaStats
from senone.hmm.transitions import TransitionModel
from senone.io.files import copy, open_output
from senone.io.kaldi import Reader, read_object, write_array
from senone.io.text import write_lines
from senone.nnet.examples import Examples, pack_examples
from senone.runtime.progress import log
from senone.runtime.workers import Workers
from senone.training.aligned_frames import AlignedFrames
from senone.training.alignments import each_alignment, read_by_job
from senone.training.dataset import Dataset, Item, seed_of
from senone.training.tanh_options import EgsOptions, InputOptions, LdaOptions

_BLOCK = 8192
_ENOUGH_FOR_LDA = 200_000  # frames


class LabelledFrames:
    """The features that an alignment folder implies, each frame with its pdf."""

    def __init__(self, data: Dataset, source: Path, out: Path, options: InputOptions, workers: Workers):
        self.transitions = read_object(source / "final.mdl", TransitionModel.read)
        adapted = options.transform_dir or source
        implied = "raw" if (adapted / "raw_trans.1").exists() else None
        front_end = FrontEnd.for_nnet2(source, options.feat_type or implied)
        pattern, transforms = front_end.nnet2_transforms, {}
        if options.transform_dir or (adapted / pattern.format(1)).exists():
            transforms = read_by_job(adapted, pattern, Reader.matrix)
            if transforms.keys().isdisjoint(data.speakers()):
                raise SenoneError("has no fMLLR transform for any speaker of the data", adapted)
        corpus = AlignedFrames(data, out, workers)
        corpus.load_alignments(each_alignment(source, self.transitions))
        corpus.load_frames(front_end, transforms)
        self.corpus, self.workers = corpus.joined(), workers.here
        self.width, self._all = options.splice_width, data.items
        front_end.write(out)
        self.tree = source / "tree"
        self._starts = np.array([*(span.start for span in self.corpus.spans.values()), data.num_frames])
        self.items = list(compress(data.items, self.corpus.alignment[self._starts[:-1]]))
        self._vectors = np.empty((len(data.items), 0), np.float32)

    def add_speaker_vectors(self, folder: Path) -> None:
        vectors, items = read_by_job(folder, "vecs.{}", Reader.vector), self._all
        if lacking := sorted({item.speaker for item in items} - vectors.keys()):
            raise SenoneError(f"has no vectors for these speakers: {some(lacking)}", folder)
        if len({len(vector) for vector in vectors.values()}) > 1:
            raise SenoneError("its vectors differ in length", folder)
        self._vectors = np.array([vectors[item.speaker] for item in items])

    def frames_of(self, items: Collection[Item]) -> np.ndarray:
        return np.concatenate([np.arange(span.start, span.stop) for span in (self.corpus.spans[i.id] for i in items)])

    def examples(self, frames: np.ndarray) -> Examples:
        utterance = np.searchsorted(self._starts, frames, "right") - 1
        window = frames[:, None] + np.arange(-self.width, self.width + 1)
        window = window.clip(self._starts[utterance, None], self._starts[utterance + 1, None] - 1)
        labels = self.transitions.pdf[self.corpus.alignment[frames]]
        return Examples(labels, self.corpus.frames[window], self._vectors[utterance], self.width)

    def write(self, path: Path, frames: np.ndarray) -> None:
        with open_output(path) as stream:
            for first in range(0, len(frames), _BLOCK):
                block = frames[first : first + _BLOCK]
                stream.write(pack_examples(self.examples(block), block).data)


def _shuffled(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: seed_of(item.id))


def get_lda(source: LabelledFrames, silence: Collection[int], out: Path, options: LdaOptions) -> None:
    """Write `lda.mat`, and the files that give its sizes."""
    frames = source.frames_of(_shuffled(source.items)[: options.num_feats])
    frames = frames[source.transitions.weights_of(list(silence), 0)[source.corpus.alignment[frames]] > 0]
    frames = frames[:: int(np.clip(len(frames) // _ENOUGH_FOR_LDA, 1, max(1, options.rand_prune)))]

    def of_block(block: np.ndarray) -> LdaStats:
        labels, windows, *_ = source.examples(block)
        return LdaStats.of(windows.reshape(len(block), -1), labels, source.transitions.num_pdfs)

    stats = source.workers.reduce(of_block, np.array_split(frames, 1 + len(frames) // _BLOCK))
    matrix = stats.network_input(options.lda_dim or len(stats.scatter), options.within_class_factor)
    write_array(out / "lda.mat", matrix.astype(np.float32))
    for name, size in (("feat_dim", source.corpus.frames.shape[1]), ("lda_dim", len(matrix)), ("ivector_dim", 0)):
        write_lines(out / name, [str(size)])


def num_held_out(total: int, options: EgsOptions) -> int:
    if 2 * options.num_utts_subset <= total:
        return options.num_utts_subset
    count = max(1, total // 10)
    log.warning("there are only %d utterances, so %d are held out, not %d", total, count, options.num_utts_subset)
    return count


def get_egs(source: LabelledFrames, out: Path, options: EgsOptions, held_out: Collection[str] = ()) -> list[Path]:
    """Write `out/egs`, and return the archives of training examples. By default, random utterances are held out."""
    items, folder = _shuffled(source.items), out / "egs"
    if options.spk_vecs_dir:
        source.add_speaker_vectors(options.spk_vecs_dir)
    count = options.num_utts_subset if held_out else num_held_out(len(items), options)
    names = set(held_out) & {item.id for item in items} or {item.id for item in items[:count]}
    valid = [item for item in items if item.id in names]
    train = [item for item in items if item.id not in names]
    if not train:
        raise SenoneError("training needs at least 2 aligned utterances")
    copy(source.tree, folder / "tree")  # which says what the labels mean
    write_lines(out / "valid_uttlist", sorted(names))
    write_lines(out / "train_subset_uttlist", sorted(item.id for item in train[:count]))

    if options.stage <= 2:
        rng = np.random.default_rng(0)
        pools = [rng.permutation(source.frames_of(subset)) for subset in (valid, train[:count])]
        for name, pool in zip(("valid", "train"), pools, strict=True):
            source.write(folder / f"{name}_diagnostic.egs", pool[: options.num_frames_diagnostic])
        from_valid = pools[0][::-1][: options.num_valid_frames_combine]
        from_train = pools[1][::-1][: options.num_train_frames_combine]
        combine = np.concatenate([from_valid, from_train])
        if not len(combine):
            raise SenoneError("--num-valid-frames-combine and --num-train-frames-combine can't both be 0")
        source.write(folder / "combine.egs", combine)
    if options.stage > 5:
        return []

    frames, jobs = np.random.default_rng(1).permutation(source.frames_of(train)), options.num_jobs_nnet
    if len(frames) < jobs:
        raise SenoneError(f"{len(frames)} frames can't be shared among {jobs} jobs")
    iterations = max(1, round(len(frames) / (options.samples_per_iter * jobs)))
    paths = [folder / f"egs.{job + 1}.{iteration}.ark" for job in range(jobs) for iteration in range(iterations)]
    archives = zip(paths, np.array_split(frames, len(paths)), strict=True)
    list(source.workers.map(lambda archive: source.write(*archive), archives))
    sizes = {"num_jobs_nnet": jobs, "iters_per_epoch": iterations, "samples_per_iter": len(frames) // len(paths)}
    for name, value in sizes.items():
        write_lines(folder / name, [str(value)])
    return paths
