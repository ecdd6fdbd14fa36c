"""`senone.ChainData`: a corpus made ready for LF-MMI, for people with networks of their own."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senone.features.stream import run as run_stream
from senone.fst.fst import Fst
from senone.graph.folder import read_hmms
from senone.io.audio import AudioSource
from senone.io.files import StrPath
from senone.recognize.decoding_graph import DecodingGraph
from senone.recognize.network_input import NetworkInput, SpeakerState
from senone.runtime.progress import report_to_stderr
from senone.runtime.workers import local_workers
from senone.search.search import SearchOptions
from senone.training.chain_options import TrainerOptions
from senone.training.chain_recipe import THREE_SPEEDS, ChainRecipe
from senone.training.corpus_check import training_corpus
from senone.training.gmm_recipe import gmm_ladder, lang_with_probabilities
from senone.training.run import Run
from senone.training.workspace import Workspace

_SEARCH = SearchOptions(acoustic_scale=1, beam=15, max_active=7000)


class ChainData:
    """Runs the chain recipe up to its network, and keeps the stages in the folder `work`.

    A network for it takes 40 MFCCs every 10 ms, and gives `num_pdfs` scores for every third frame. `options` are those
    of `senone.train` that shape examples, such as `chunk_width` and `minibatch_size`.
    """

    def __init__(
        self,
        corpus: StrPath,
        work: StrPath,
        *,
        lexicon: StrPath | None = None,
        lm: StrPath | None = None,
        jobs: int | None = None,
        **options: Any,
    ):
        chosen = TrainerOptions.checked(options)
        words, grammar = (Path(path) if path else None for path in (lexicon, lm))
        with report_to_stderr(), local_workers(jobs) as workers:
            checked = training_corpus(Path(corpus), words, None, workers)
            run = Run(checked, words, grammar, None, Workspace(Path(work)), workers)
            run.check(chain=True)
            gmm = gmm_ladder(run).final
            recipe = ChainRecipe(run, gmm, THREE_SPEEDS, None)
            graph = run.graph(lang_with_probabilities(run, gmm), recipe.tree, self_loop_scale=1)
        self._examples, self._held_out = recipe.stages.examples(recipe.inputs, recipe.targets, chosen)
        _, transitions = read_hmms(recipe.tree.folder)
        self._setup, self._graph = recipe.setup, DecodingGraph(graph.folder, transitions)
        self.denominator: Fst = self._examples.denominator
        self.num_pdfs: int = transitions.num_pdfs

    def batches(self, epoch: int | None, context: tuple[int, int] = (0, 0)) -> Iterator[tuple[Tensor, list[Fst]]]:
        """One pass of features [time, batch, 40] with their numerators; for the epoch None, of the held-out speech.

        For n outputs there are 3 n - 2 frames, and `context` more on the left and on the right.
        """
        examples = self._held_out if epoch is None else self._examples
        for (share,) in examples.minibatches(epoch, (False, False), examples.options.minibatch_size):
            frames = examples.frames(share, "input", -context[0], context[1], share.length)
            yield torch.from_numpy(frames), examples.numerators(share)

    def features(self, audio: StrPath, context: tuple[int, int] = (0, 0)) -> Tensor:
        """[time, 1, 40] for a file."""
        samples = AudioSource.file(Path(audio)).read().at(self._setup.features.sample_frequency)
        frames = run_stream(NetworkInput(replace(self._setup, ivectors=None), SpeakerState(), lambda t: t), samples)
        return torch.from_numpy(np.pad(frames, (context, (0, 0)), "edge"))[:, None]

    def transcribe(self, scores: Tensor) -> str:
        """The likeliest words for one utterance's scores [time, 1, pdfs]."""
        values = scores.detach().float().cpu().reshape(len(scores), self.num_pdfs).contiguous().numpy()
        path = self._graph.search(lambda search: search.advance(values), _SEARCH).best_path()
        return " ".join(self._graph.words[word] for word in path.words.tolist())
