"""Small programs for comparisons that no command makes: `python peers.py NAME ARGS...`."""

import json
import re
import socket
import subprocess
import sys
import wave
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path


def search(model: str, graph: str, scores: str, out: str) -> None:
    """senone's counterpart of `latgen-faster-mapped`."""
    from senone.hmm.transitions import TransitionModel
    from senone.io.kaldi import Reader, read_object
    from senone.io.tables import read_ark, write_ark
    from senone.lattice.files import put_lattice
    from senone.lattice.lattice import Lattice
    from senone.recognize.decoding_graph import DecodingGraph
    from senone.search.search import Search, SearchOptions

    decoding = DecodingGraph(Path(graph), read_object(Path(model), TransitionModel.read))

    def lattice(reader: Reader) -> Lattice:
        running = Search(decoding.graph, SearchOptions(acoustic_scale=1, beam=15, max_active=7000, lattice_beam=6))
        running.advance(reader.matrix())
        return running.word_lattice()

    write_ark(Path(out), read_ark(Path(scores), lattice), put_lattice)


def _listed(path: str) -> dict[str, str]:
    return dict(line.split(maxsplit=1) for line in Path(path).read_text().splitlines())


def _blocks(path: str) -> Iterator[bytes]:
    with wave.open(path) as sound:
        while block := sound.readframes(4000):
            yield block


def vosk(model: str, listing: str, package: str = "vosk") -> None:
    module = import_module(package)
    loaded = module.Model(model)
    for name, path in _listed(listing).items():
        recogniser = module.KaldiRecognizer(loaded, 16000)
        results = [recogniser.Result() for block in _blocks(path) if recogniser.AcceptWaveform(block)]
        print(name, *(json.loads(result)["text"] for result in [*results, recogniser.FinalResult()]))


def transcribe(model: str, graph: str, listing: str) -> None:
    import senone

    loaded = senone.load(model, graph)
    for name, path in _listed(listing).items():
        print(name, loaded.transcribe(path).text)


def stream(model: str, graph: str, listing: str) -> None:
    import senone

    loaded = senone.load(model, graph)
    for name, path in _listed(listing).items():
        running = loaded.stream(16000)
        segments = [segment for block in _blocks(path) for segment in running.push(block)]
        print(name, *(segment.text for segment in [*segments, *running.finish()]))


def serve(model: str, graph: str, listing: str) -> None:
    """A server from start to stop, with a connection for each file. The client's small cost counts too."""
    command = ["senone", "serve", "--model", model, "--graph", graph, "--protocol", "kaldi-tcp", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(found[1]) for line in server.stderr for found in [re.search(r"\.1:(\d+)", line)] if found)
            for name, path in _listed(listing).items():
                with socket.create_connection(("127.0.0.1", port)) as client:
                    client.sendall(b"".join(_blocks(path)))
                    client.shutdown(socket.SHUT_WR)
                    print(name, client.makefile().readlines()[-1].strip())
        finally:
            server.terminate()


def align(data: str) -> None:
    import senone

    loaded, texts = senone.load(), _listed(f"{data}/text")
    for name, path in _listed(f"{data}/wav.scp").items():
        print(name, len(loaded.align(path, texts[name]).words))


def train(corpus: str, lexicon: str, out: str) -> None:
    import senone

    senone.train(corpus, out, lexicon=lexicon, recipe="gmm")


def chain_loss(corpus: str, lexicon: str, work: str) -> None:
    """The data's stages, and a pass of the loss and its gradient over random scores."""
    import torch

    import senone

    data = senone.ChainData(corpus, work, lexicon=lexicon, minibatch_size=16)
    loss = senone.ChainLoss(data.denominator)
    for features, numerators in data.batches(0):
        scores = torch.randn((len(features) + 2) // 3, len(numerators), data.num_pdfs, requires_grad=True)
        loss(scores, numerators).loss.backward()


def tanh_pass(model: str, examples: str, out: str) -> None:
    """senone's counterpart of `nnet-train-parallel`."""
    from senone.io.kaldi import read_object, write_object
    from senone.nnet.files import NetworkModel
    from senone.training.frame_classifier import train_pass

    loaded = read_object(Path(model), NetworkModel.read)
    train_pass(loaded.network, Path(examples), 128, 5000, [0])
    write_object(Path(out), loaded.write)


def agreement(ours: str, theirs: str) -> None:
    import numpy as np

    from senone.hmm.transitions import TransitionModel
    from senone.io.kaldi import read_object
    from senone.training.alignments import each_alignment

    model = read_object(Path(ours, "final.mdl"), TransitionModel.read)
    first, second = (dict(each_alignment(Path(folder), model)) for folder in (ours, theirs))
    same = np.concatenate([model.pdf[first[key]] == model.pdf[second[key]] for key in first.keys() & second.keys()])
    print(f"same pdf on {same.mean():.2%} of frames")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
