"""Small programs for comparisons that no command makes: `python peers.py NAME ARGS...`."""

import json
import sys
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


def vosk(model: str, listing: str) -> None:
    import wave

    from vosk import KaldiRecognizer, Model

    loaded = Model(model)
    for name, path in map(str.split, Path(listing).read_text().splitlines()):
        recogniser, results = KaldiRecognizer(loaded, 16000), []
        with wave.open(path) as sound:
            while block := sound.readframes(4000):
                results += [recogniser.Result()] if recogniser.AcceptWaveform(block) else []
        print(name, *(json.loads(result)["text"] for result in [*results, recogniser.FinalResult()]))


def tanh_passes(model: str, examples: str, count: str) -> None:
    """senone's counterpart of `nnet-train-parallel`, run `count` times."""
    from senone.io.kaldi import read_object, write_object
    from senone.nnet.files import NetworkModel
    from senone.training.frame_classifier import train_pass

    for number in range(int(count)):
        loaded = read_object(Path(f"{number}.mdl" if number else model), NetworkModel.read)
        train_pass(loaded.network, Path(examples), 128, 5000, [number])
        write_object(Path(f"{number + 1}.mdl"), loaded.write)


if __name__ == "__main__":
    {program.__name__: program for program in (search, vosk, tanh_passes)}[sys.argv[1]](*sys.argv[2:])
