"""The inputs of `everything.py`. Each is a folder under `in`, made once, and both sides read the same one."""

from functools import cache, partial
from pathlib import Path

import soundfile
from bench import Bench

from senone.corpus.data_dir import read_texts
from senone.corpus.reading import read_corpus
from senone.graph.lang import Lang
from senone.io.text import write_lines
from senone.lang.lexicon import read_lexicon

SIZES = {
    "nothing": "none",
    "1s": "1 s",
    "2min": "2 min",
    "15min": "15 min",
    "1h": "1 h",
    "5h": "5 h",
    "dev1": "LS 6 s",
    "dev7": "LS 6 min",
    "dev13": "LS 13 min",
    "an4": "100 words",
    "libri5": "40k words",
}
"""Each folder's description. LS is libri5's dev set, and other audio is AN4's training set, over and over."""

LIBRI5, AN4 = "shared/corpora/libri5", "shared/corpora/an4"
EXTRACTOR, CHAIN = "exp/chain_lstmb_online/ivector_extractor", "exp/chain_lstmb_online"
STORED = "--acwt 1 --post-decode-acwt 10 --skip-scoring true --nj 1"


@cache
def _as_wav(bench: Bench, corpus: str, every: int = 1) -> list[tuple[str, str, str, Path]]:
    (bench.root / "wav").mkdir(exist_ok=True)
    listed = []
    for utterance in read_corpus(bench.root / corpus).utterances[::every]:
        if not (path := bench.root / "wav" / f"{utterance.id}.wav").exists():
            soundfile.write(path, utterance.audio().samples.clip(-32768, 32767).round().astype("i2"), 16000)
        listed.append((utterance.id, utterance.speaker, utterance.text or "", path))
    return listed


def write_data(bench: Bench, data: str, corpus: str, count: int | None = None, every: int = 1) -> None:
    """A data directory of WAV files: every nth of a corpus, repeated until there are `count`."""
    found = _as_wav(bench, corpus, every)
    rows = [(f"c{i // len(found):02}-", *found[i % len(found)]) for i in range(count or len(found))]
    write_lines(bench.root / data / "wav.scp", (f"{copy}{key} {path}" for copy, key, _, _, path in rows))
    write_lines(bench.root / data / "utt2spk", (f"{copy}{key} {copy}{who}" for copy, key, who, _, _ in rows))
    write_lines(bench.root / data / "text", (f"{copy}{key} {text}" for copy, key, _, text, _ in rows))
    bench.run(f"senone steps fix_data_dir {data}")


def large_model(bench: Bench, out: str) -> None:
    """Kaldi's libri5 chain model, with the graph of a 40,000-word trigram."""
    bench.run(
        f"""senone graph --model shared/kaldi-made/libri5 --lexicon {LIBRI5}/lexicon.txt \
            --lm {LIBRI5}/trigram.arpa.gz --out {out}
        cp {out}/graph/G.fst {out}/lang
        echo 3 > {out}/am/frame_subsampling_factor"""
    )


def _run(script: str, bench: Bench, folder: str) -> None:
    bench.run(f"in={folder}\n{script}", 2)


_FEATURES = """
senone steps copy_data_dir $in/data $in/audio
senone steps make_mfcc $in/data $in/log $in/mfcc
senone steps compute_cmvn_stats $in/data $in/log $in/mfcc
sed 's/ [^ ]*$/ A B/' $in/data/text > $in/hyp
"""
_ALIGNMENTS_AND_LATTICES = f"""
senone steps copy_data_dir $in/audio $in/hires
senone steps make_mfcc --mfcc-config conf/mfcc_hires.conf $in/hires $in/log $in/mfcc
senone steps compute_cmvn_stats $in/hires $in/log $in/mfcc
senone steps online/nnet2/extract_ivectors_online $in/hires {EXTRACTOR} $in/ivectors
senone steps align_fmllr_lats --nj 1 $in/data data/lang exp/tri3 $in/ali
cp -r exp/tri3 $in; rm -r $in/tri3/decode
senone steps decode --nj 1 --skip-scoring true --transform-dir $in/ali exp/tri3/graph $in/data $in/tri3/decode
"""
_UBM = """
senone steps online/nnet2/get_pca_transform --splice-opts '--left-context=3 --right-context=3' $in/hires $in/pca
senone steps online/nnet2/train_diag_ubm --num-iters-init 4 --num-iters 1 $in/hires 64 $in/pca $in/ubm
"""
_AN4_WORDS = f"""
cp -r data/local/dict data/lang data/lang/oov.txt $in; cp data/lang_test/G.fst $in/lang; cp -r {CHAIN} $in/am
senone lm {AN4}/train --order 2 --vocabulary data/lang/words.txt --out $in/lm.arpa.gz
cut -d' ' -f2- data/train/text > $in/text
senone graph --model {CHAIN} --lexicon {AN4}/an4.dic --lm {AN4}/an4.lm --out $in/model
"""
_LIBRI5_WORDS = f"""
cp {LIBRI5}/trigram.arpa.gz $in/lm.arpa.gz; echo '<UNK>' > $in/oov.txt; ln -s . $in/model
head -c 1500000 <(xzcat {LIBRI5}/lm-text.txt.xz) | sed '$d' > $in/text
"""
_CHAIN_TREE_AND_WSJ_NETWORK = """
cp -r data/lang $in/lang; cp data/lang_chain/topo $in/lang
senone steps nnet3/chain/build_tree --frame-subsampling-factor 3 \
    --context-opts '--context-width=2 --central-position=1' 1000 in/1h/data $in/lang in/1h/ali $in/tree
pdfs=$(tree-info $in/tree/tree | awk '$1 == "num-pdfs" {print $2}')
sed "s/dim=1000/dim=$pdfs/; s/dim=100 /dim=30 /" shared/kaldi-made/libri5/am/network.xconfig > $in/xconfig
"""
_TANH_EXAMPLES = """
senone steps nnet2/train_tanh --num-jobs-nnet 1 --num-epochs 1 --num-epochs-extra 0 --cleanup false \
    --initial-num-hidden-layers 3 --shrink false --samples-per-iter 400000 in/1h/data data/lang in/1h/ali $in
"""
_DEV_LATTICES = f"""
mkdir $in/am; cp in/libri5/am/* $in/am
senone steps make_mfcc --mfcc-config in/libri5/conf/mfcc.conf $in/data $in/log $in/mfcc
senone steps compute_cmvn_stats $in/data $in/log $in/mfcc
senone steps online/nnet2/extract_ivectors_online --max-count 100 $in/data in/libri5/ivector $in/ivectors
senone steps nnet3/decode_looped {STORED} --lattice-beam 6 --online-ivector-dir $in/ivectors \
    in/libri5/graph $in/data $in/am/decode
"""
_SCORES = """
for dev in in/dev1 in/dev7; do
    nnet3-compute --use-gpu=no --frame-subsampling-factor=3 --frames-per-chunk=140 --extra-left-context=40 \
        --online-ivectors=scp:$dev/ivectors/ivector_online.scp --online-ivector-period=10 \
        in/libri5/am/final.mdl scp:$dev/data/feats.scp ark:$dev/scores.ark
done
"""
_LARGER_LMS = f"""
senone lm {LIBRI5}/lm-text.txt.xz --order 4 --vocabulary in/libri5/lang/words.txt --out $in/big.arpa
senone steps build_const_arpa_lm $in/big.arpa in/libri5/lang $in/big
senone lm $in/big.arpa --order 3 --max-ngrams 2000000 --out $in/medium.arpa
senone steps format_lm in/libri5/lang $in/medium.arpa unused $in/medium
rm $in/*.arpa
"""


def _an4_audio(count: int, script: str, bench: Bench, folder: str) -> None:
    write_data(bench, f"{folder}/data", f"{AN4}/train", count)
    tokens, texts = Lang(bench.root / "data/lang").vocabulary.tokens, read_texts(bench.root / folder / "data/text")
    rows = ([key, *(str(word) for token in tokens(text) for word in token.words)] for key, text in texts.items())
    write_lines(bench.root / folder / "text.int", map(" ".join, rows))
    _run(_FEATURES + script, bench, folder)


def _libri5_words(bench: Bench, folder: str) -> None:
    large_model(bench, folder)
    entries, out = read_lexicon(bench.root / LIBRI5 / "lexicon.txt"), bench.root / folder / "dict"
    write_lines(out / "lexicon.txt", ["<UNK> SPN", *sorted({" ".join([e.word, *e.phones]) for e in entries})])
    write_lines(out / "nonsilence_phones.txt", sorted({phone for entry in entries for phone in entry.phones}))
    for name, lines in {"silence_phones": ["SIL", "SPN"], "optional_silence": ["SIL"], "extra_questions": []}.items():
        write_lines(out / f"{name}.txt", lines)
    _run(_LIBRI5_WORDS, bench, folder)


def _dev(count: int | None, every: int, bench: Bench, folder: str) -> None:
    write_data(bench, f"{folder}/data", f"{LIBRI5}/dev", count, every)
    _run(_DEV_LATTICES, bench, folder)


_MAKERS = {
    "1s": partial(_an4_audio, 1, _ALIGNMENTS_AND_LATTICES),
    "2min": partial(_an4_audio, 45, _ALIGNMENTS_AND_LATTICES + _UBM),
    "15min": partial(_an4_audio, 337, _ALIGNMENTS_AND_LATTICES),
    "1h": partial(_an4_audio, 1350, _ALIGNMENTS_AND_LATTICES + _UBM),
    "5h": partial(_an4_audio, 6750, ""),
    "an4": partial(_run, _AN4_WORDS),
    "chain": partial(_run, _CHAIN_TREE_AND_WSJ_NETWORK),
    "tanh": partial(_run, _TANH_EXAMPLES),
    "libri5": _libri5_words,
    "dev1": partial(_dev, 1, 16),
    "dev7": partial(_dev, None, 16),
    "dev13": partial(_dev, None, 8),
    "scores": partial(_run, _SCORES),
    "lms": partial(_run, _LARGER_LMS),
}


def make_all(bench: Bench) -> None:
    for name, make in _MAKERS.items():
        if not (bench.root / "in" / name / ".made").exists():
            print(f"making in/{name}", flush=True)
            bench.run(f"rm -rf in/{name}; mkdir -p in/{name}")
            make(bench, f"in/{name}")
            (bench.root / "in" / name / ".made").touch()
