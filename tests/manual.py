"""The files that the manual's examples name, made from the session's synthetic speech and its model."""

import gzip
import lzma
import re
import shutil
from functools import cache

import numpy as np
import soundfile
import soxr
from support import senone, write

from senone.demo import espeak
from senone.demo.run import SENTENCE
from senone.lang.dictionary import Dictionary
from senone.lang.lexicon import read_lexicon

RATE = 16000
XCONFIG = """input dim=40 name=input
relu-batchnorm-layer name=hidden dim=32 input=Append(-1,0,1)
output-layer name=output include-log-softmax=false dim=$num_targets
"""
BOOK = """It was a long time before the people of the little town could understand what had happened.
They went down to the river in the morning, and looked for the old man and his children.
Nobody had seen them since the night of the great storm.
Then one day a letter came from the other side of the mountains, and everything was different.
"""


@cache
def _spoken(text):
    """In a voice that the built-in model understands."""
    lines = (espeak.speak(line, "f3", 160, 50) for line in text.splitlines())
    samples = np.concatenate([np.pad(soxr.resample(said.samples / 2, said.rate, RATE), RATE // 4) for said in lines])
    return samples + np.random.default_rng(0).normal(0, 0.001, len(samples))


class Material:
    """`lay_out` copies whatever is under a name that an example uses. To give an example a new file, add it here."""

    def __init__(self, speech, model, folder):
        self.folder = folder
        corpus, lexicon = folder / "CORPUS", speech / "lexicon.txt"
        for voice in sorted((speech / "train").iterdir())[:3]:  # just enough to train on
            shutil.copytree(voice, corpus / voice.name)
        said = {path.stem: path.read_text() for path in sorted(corpus.rglob("*.lab"))}
        sentences, arpa = "".join(said.values()), (speech / "lm.arpa").read_bytes()
        for name, text in {"clip": "What was said.", "talk": f"{SENTENCE} Ask Zorbleton.", "book": BOOK * 3}.items():
            write(folder / f"{name}.txt", text)
            for suffix in (".wav", ".mp3"):
                soundfile.write(folder / f"{name}{suffix}", _spoken(text), RATE)
        files = {
            "lexicon.txt LEXICON cmudict.dict mfa.dict": lexicon.read_text(),
            "lm.arpa ARPA": arpa,
            "big.arpa.gz": gzip.compress(arpa),
            "books.txt.xz": lzma.compress(sentences.encode()),
            "sentences.txt my-domain.txt manuals.txt held-out.txt test.txt": sentences,
            "commands.txt": "Turn on kitchen light\nCall Alice today\n",
            "names.txt": "Kubernetes\n",
            "my-words.txt": f"senone {' '.join(espeak.pronounce('seven'))}\n",
            "hyp.txt": "".join(f"{name} {text}" for name, text in said.items()),
            "network.xconfig": XCONFIG,
        }
        for names, content in files.items():
            for name in names.split():
                write(folder / name, content)
        shutil.copytree(model, folder / "MODEL", ignore=shutil.ignore_patterns("work"))
        shutil.copytree(corpus, folder / "corpus/train")
        shutil.copytree(speech / "test/m4", folder / "corpus/test/m4")
        self._add_recipe(folder / "MODEL", corpus, Dictionary.from_lexicon(read_lexicon(lexicon)))

    def _add_recipe(self, model, corpus, dictionary):
        """Kaldi's `data` and `exp`, in which senone's model stands in for Kaldi's."""
        data, exp = self.folder / "data", self.folder / "exp"
        copies = {
            model: [exp / "nnet2_online", exp / "chain/tdnn_online"],
            model / "lang": [data / "lang", data / "lang_test"],
            model / "am": [exp / "chain/tree"],
            model / "graph": [exp / "chain/tree/graph"],
        }
        for source, targets in copies.items():
            for target in targets:
                shutil.copytree(source, target)
        shutil.copy(model / "graph/G.fst", data / "lang_test")
        shutil.copy(model / "lang/phones.txt", exp / "chain")
        tables = {
            "lexicon": [(entry.word, *entry.phones) for entry in dictionary.pronunciations],
            "silence_phones": dictionary.silence_groups,
            "nonsilence_phones": dictionary.speech_groups,
            "optional_silence": [[dictionary.optional_silence]],
        }
        for name, rows in tables.items():
            write(data / f"local/dict/{name}.txt", "".join(" ".join(row) + "\n" for row in rows))
        senone("steps", "data/import_corpus", corpus, data / "train")
        senone("transcribe", corpus, "--model", model, "--lattices", exp / "chain/tdnn1a/decode_train")
        shutil.copytree(exp / "chain/tdnn1a", exp / "chain/tdnn1b")

    def lay_out(self, code, target):
        """All that `code` names, unless it first does so as an output."""
        for path in self.folder.iterdir():
            use = re.search(rf"(--out |--segments |> )?(?<![\w./-]){re.escape(path.name)}(?![\w.-])", code)
            if use and not use[1]:
                (shutil.copytree if path.is_dir() else shutil.copy)(path, target / path.name)
