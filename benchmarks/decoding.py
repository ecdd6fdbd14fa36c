"""Large-vocabulary decoding: Kaldi's libri5 chain model and a 40,000-word trigram, on libri5's dev set."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import soundfile
from measure import Cost, compare, limit, row

from senone.corpus.reading import read_corpus
from senone.io.text import write_lines

if TYPE_CHECKING:
    from run import Bench

HERE = Path(__file__).parent
BEAMS = "--beam=15 --max-active=7000 --lattice-beam=6"
CHAIN = "--acwt 1 --post-decode-acwt 10 --lattice-beam 6 --skip-scoring true --nj 1"
GRAPH, MODEL = "large/graph/HCLG.fst", "large/am/final.mdl"
CHUNKS = "--frames-per-chunk=140 --extra-left-context=40 --extra-left-context-initial=0 --extra-right-context-final=0"
IVECTORS = "--online-ivectors=scp:iv/ivector_online.scp --online-ivector-period=10"


def _stored(folder: str) -> str:
    return f"'ark:|lattice-scale --acoustic-scale=10 ark:- ark:- | gzip -c > {folder}/lat.1.gz'"


@cache
def prepared(bench: "Bench") -> str:
    """Build the model `large` with its graph, and the data directory `dev` of WAV files. Returns its description."""
    corpus, model = bench.corpora / "libri5", bench.corpora.parent / "kaldi-made/libri5"
    bench.run(
        f"senone graph --model {model} --lexicon {corpus}/lexicon.txt --lm {corpus}/trigram.arpa.gz --out large; "
        "cp large/graph/G.fst large/lang; echo 3 > large/am/frame_subsampling_factor"
    )
    utterances, seconds = read_corpus(corpus / "dev").utterances[:: bench.every], 0.0
    (wav := bench.root / "dev_wav").mkdir()
    for utterance in utterances:
        audio = utterance.audio()
        soundfile.write(wav / f"{utterance.id}.wav", audio.samples.clip(-32768, 32767).round().astype("i2"), 16000)
        seconds += audio.duration
    write_lines(bench.root / "dev/wav.scp", (f"{u.id} {wav / u.id}.wav" for u in utterances))
    write_lines(bench.root / "dev/text", (f"{u.id} {u.text}" for u in utterances))
    write_lines(bench.root / "dev/utt2spk", (f"{u.id} {u.speaker}" for u in utterances))
    bench.run(
        "senone steps fix_data_dir dev; senone steps make_mfcc --mfcc-config large/conf/mfcc.conf dev; "
        "senone steps online/nnet2/extract_ivectors_online --max-count 100 dev large/ivector iv",
        2,
    )
    return f"{seconds / 60:.0f} min"


def _accuracy(bench: "Bench", work: str, ours: str, theirs: str) -> None:
    """Each side's WER at its best weights, and its oracle WER."""
    scored = bench.run(f"senone score dev {ours} {theirs} --graph large/graph --oracle", 2).output
    for name, most in (("WER", 0.1), ("Oracle", 0.2)):
        mine, kaldis = map(float, re.findall(rf"%{name} ([\d.]+)", scored))
        verdict = f"within {most}: {'met' if mine <= kaldis + most else 'MISSED'}"
        row([f"{work}: {name.lower().replace('wer', 'WER')}", f"{mine:.2f} %", f"{kaldis:.2f} %", "", verdict, ""])


@cache
def _online(bench: "Bench") -> tuple[Cost, Cost]:
    prepared(bench)
    ours = bench.warm("senone transcribe DATA --model large --lattices ours_online --overwrite", "dev")
    return ours, bench.run(
        "mkdir -p kaldi_online; cd large; online2-wav-nnet3-latgen-faster --config=conf/online.conf "
        "--config=conf/model.conf am/final.mdl graph/HCLG.fst ark:../dev/spk2utt scp:../dev/wav.scp "
        + _stored("../kaldi_online")
    )


def audio_to_words(bench: "Bench") -> None:
    ours, theirs = _online(bench)
    compare(f"Audio to lattices and words, online, {prepared(bench)}", ours, theirs, 3)
    limit("Its peak memory", ours.megabytes / theirs.megabytes, 2, "x Kaldi's")
    _accuracy(bench, "Online", "ours_online", "kaldi_online")
    both = bench.run("senone transcribe dev --model large --lattices ours_online", 2)
    compare("The same on two cores, beside one", both, ours, 1.8)


def vosk(bench: "Bench") -> None:
    if find_spec("vosk"):
        ours, theirs = _online(bench)[0], bench.run(f"python {HERE}/peers.py vosk large dev/wav.scp > vosk.txt")
        compare("The same, beside `vosk`", ours, theirs, 1, bench.run("senone score dev vosk.txt").output[:10])


def modes(bench: "Bench") -> None:
    """From stored features and i-vectors, which Kaldi's offline pipeline would have to make first."""
    for mode, step, program, options in (
        ("Chunked", "decode", "nnet3-latgen-faster", CHUNKS),
        ("Looped", "decode_looped", "nnet3-latgen-faster-looped", "--frames-per-chunk=30"),
    ):
        length, ours, theirs = prepared(bench), f"large/am/{step}", f"kaldi_{step}"
        command = f"senone steps nnet3/{step} {CHAIN} {options} --online-ivector-dir iv large/graph DATA {ours}"
        costs = (
            bench.warm(command, "dev"),
            bench.run(
                f"mkdir -p {theirs}; {program} {BEAMS} --acoustic-scale=1 "
                f"--frame-subsampling-factor=3 {IVECTORS} {options} "
                f"{MODEL} {GRAPH} scp:dev/feats.scp {_stored(theirs)}"
            ),
        )
        compare(f"{mode}, features to lattices, {length}", *costs, 3)
        _accuracy(bench, mode, ours, theirs)


def search(bench: "Bench") -> None:
    length = prepared(bench)
    bench.run(
        f"nnet3-compute --frame-subsampling-factor=3 {IVECTORS} {CHUNKS} {MODEL} scp:dev/feats.scp ark:scores.ark"
    )
    ours = bench.run(f"python {HERE}/peers.py search {MODEL} large/graph scores.ark ours.lat")
    theirs = bench.run(f"latgen-faster-mapped {BEAMS} --acoustic-scale=1 {MODEL} {GRAPH} ark:scores.ark ark:theirs.lat")
    compare(f"Search, scores to determinised lattices, {length}", ours, theirs, 4)


def rescoring(bench: "Bench") -> None:
    """Both sides rescore Kaldi's online lattices for the time, and each its own for the accuracy."""
    corpus, _ = bench.corpora / "libri5", _online(bench)
    bench.run(
        f"senone lm {corpus}/lm-text.txt.xz --order 4 --vocabulary large/lang/words.txt --out big.arpa; "
        "senone steps build_const_arpa_lm big.arpa large/lang big; "
        "senone lm big.arpa --order 3 --max-ngrams 2000000 --out medium.arpa; "
        "senone steps format_lm large/lang medium.arpa unused medium; "
        "cp large/am/final.mdl .; echo 1 > kaldi_online/num_jobs",
        2,
    )
    read, backoff = "'ark:gunzip -c kaldi_online/lat.1.gz|'", "$(awk '$1 == \"#0\" {print $2}' medium/words.txt)"
    whole = (
        f"fstprint medium/L_disambig.fst | awk -v p={backoff} '$4 != p' | fstcompile | fstdeterminizestar "
        f"| fstrmsymbols medium/phones/disambig.int > L.fst; lattice-scale --lm-scale=0 {read} ark:- "
        f"| lattice-to-phone-lattice {MODEL} ark:- ark:- | lattice-compose ark:- L.fst ark:- "
        f"| lattice-determinize ark:- ark:- | lattice-compose --phi-label={backoff} ark:- medium/G.fst ark:- "
        f"| lattice-add-trans-probs --transition-scale=1 --self-loop-scale=1 {MODEL} ark:- ark:-"
    )
    const = (
        f"lattice-lmrescore --lm-scale=-1 {read} 'fstproject --project_type=output large/lang/G.fst|' ark:- "
        "| lattice-lmrescore-const-arpa ark:- big/G.carpa ark:-"
    )
    for work, step, kaldi in (
        ("`lmrescore`, 2M n-grams", "lmrescore --self-loop-scale 1 large/lang medium", whole),
        ("`lmrescore_const_arpa`, 4-gram", "lmrescore_const_arpa large/lang big", const),
    ):
        command = f"senone steps {step} --skip-scoring true dev"
        bench.run(f"{command} ours_online ours_rescored", 2)
        ours = bench.run(f"{command} kaldi_online timed")
        compare(work, ours, bench.run(f"mkdir -p rescored; {kaldi} | gzip -c > rescored/lat.1.gz"), 2)
        _accuracy(bench, work, "ours_rescored", "rescored")


def long_file(bench: "Bench") -> None:
    prepared(bench)
    costs, paths = {}, sorted((bench.root / "dev_wav").iterdir())
    for minutes in (10, 180):
        with soundfile.SoundFile(path := bench.root / "long.wav", "w", 16000, 1) as sound:
            for index in range(1 << 30):
                sound.write(soundfile.read(paths[index % len(paths)], dtype="int16")[0])
                if sound.frames >= minutes * 60 * 16000:
                    break
        command = f"senone transcribe {path} --model large --format srt"
        costs[minutes] = [bench.run(command, 2) for _ in range(2 if minutes == 10 else 1)][-1]
    note = " and ".join(f"{cost.megabytes:.0f} MB in {cost.seconds:.0f} s" for cost in reversed(costs.values()))
    limit("Memory for one file of 3 h", costs[180].megabytes / costs[10].megabytes, 1.1, "x that for 10 min", note)
