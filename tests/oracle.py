"""Ways to take in what Kaldi's programs put out."""

import re

import numpy as np

from senone.io.kaldi import Reader
from senone.io.tables import read_ark
from senone.io.text import read_keyed
from senone.lang.symbols import SymbolTable
from senone.lattice.wer import Errors


def matrices(command):
    return dict(read_ark(f"{command} |", Reader.matrix))


def integer_lists(command):
    return dict(read_ark(f"{command} |", Reader.table_integers))


def best_words(lattices, words, scale=1.0):
    """Each utterance's best path, from a command that prints lattices."""
    table, paths = (
        SymbolTable.read(words),
        integer_lists(f"{lattices} | lattice-best-path --acoustic-scale={scale} ark:- ark:-"),
    )
    return {key: " ".join(table[word] for word in path) for key, path in paths.items()}


def transcripts(text):
    """From `id words...` lines."""
    return {line.split()[0]: " ".join(line.split()[1:]) for line in text.splitlines()}


def wer(reference, heard):
    pairs = ((said.split(), heard.get(key, "").split()) for key, (_, said) in read_keyed(reference).items())
    return sum((Errors.between(*pair) for pair in pairs), Errors()).rate


def agreement(ours, theirs, through=None):
    """The share of frames with the same transition id, or the same value of it in `through`."""
    assert ours.keys() == theirs.keys()
    pairs = [np.array([ours[key], theirs[key]]) for key in ours]
    first, second = np.hstack(pairs) if through is None else through[np.hstack(pairs)]
    return (first == second).mean()


def figure(pattern, text):
    return float(re.findall(pattern, text)[-1])
