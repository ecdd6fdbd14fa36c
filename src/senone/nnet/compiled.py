"""A model file's network, compiled on demand. The ONNX models are cached, so a later run lowers nothing."""

from functools import cached_property, partial
from pathlib import Path

from senone.errors import SenoneError, blaming
from senone.hmm.transitions import TransitionModel
from senone.io.cache import cached
from senone.io.files import digest
from senone.io.kaldi import Reader, read_object
from senone.io.mapping import mapped
from senone.nnet.files import NetworkModel
from senone.nnet.inference import CompiledNetwork
from senone.nnet.lowering import lower
from senone.nnet.plan import Plan, make_plan


class NetworkFile:
    def __init__(self, path: Path):
        self.path = path
        reader = Reader(mapped(path), path)
        self.transitions, follower = reader.parse(lambda reader: (TransitionModel.read(reader), reader.peek()))
        self.nnet2 = follower == "<Nnet>"
        self.is_network = follower in ("<Nnet>", "<Nnet3>")
        self._compiled: dict[tuple[int, int, int], CompiledNetwork] = {}

    @property
    def natural_subsampling(self) -> int:
        return self.transitions.topology.natural_subsampling

    @cached_property
    def _digest(self) -> str:
        """Of the model, and of the code that compiles it."""
        return " ".join(map(digest, [self.path, *sorted(Path(__file__).parent.glob("*.py"))]))

    def plan(self, stride: int, extra_left: int = 0, extra_right: int = 0) -> Plan:
        """Its outputs are log-likelihoods, up to a constant for each frame."""
        model = read_object(self.path, NetworkModel.read)
        with blaming(self.path):
            program = lower(model.network, probabilities=model.nnet2, priors=model.priors)
            return make_plan(program, stride, extra_left, extra_right)

    def compiled(self, stride: int, extra_left: int = 0, extra_right: int = 0) -> CompiledNetwork:
        request = stride, extra_left, extra_right

        def export() -> bytes:
            from senone.nnet.onnx_export import export

            return export(self.plan(*request))

        if request not in self._compiled:
            network = CompiledNetwork(partial(cached, f"{self._digest} {request}".encode(), ".onnx", export))
            outputs, pdfs = network.layout.output_dim, self.transitions.num_pdfs
            if outputs != pdfs:
                raise SenoneError(
                    f"its network has {outputs} outputs, but its transition model has {pdfs} pdfs", self.path
                )
            self._compiled[request] = network
        return self._compiled[request]
