"""The table of `everything.py`: each row's name, senone's command and Kaldi's.

Commands run in the scratch recipe. `$in` is the row's input, `$out` an empty folder, and `$data` a fresh copy of one
of the input's data directories.
"""

import re
from dataclasses import dataclass
from typing import Any

from bench import HERE
from material import AN4, CHAIN, EXTRACTOR, STORED


@dataclass(frozen=True)
class Row:
    name: str
    ours: str
    kaldi: str | None
    long: str | None
    short: str | None = "1s"
    data: str = "data"
    before: str = ":"
    """Prepares `$out`, and is not timed."""
    target: float = 1
    check: str | None = None
    """Compares the long results, which are in `$ours` and `$theirs`."""

    @property
    def needs_scripts(self) -> bool:
        return bool(re.search(r"\b(steps|utils)/", self.kaldi or ""))


def step(script: str, arguments: str, long: str | None, short: str | None = "1s", **rest: Any) -> Row:
    """One of Kaldi's scripts, and its stand-in, with the same arguments."""
    name = re.sub(r"^(steps|utils)/|\.(sh|py)$", "", script)
    return Row(f"steps {name}", f"senone steps {name} {arguments}", f"{script} {arguments}", long, short, **rest)


PEER = f"python {HERE}/peers.py"
_WORDS = "libri5", "an4"
_LARGE, _GRAPH, _MODEL = "in/libri5", "in/libri5/graph", "in/libri5/am/final.mdl"
_SMALL = f"{CHAIN} exp/chain_tree/graph"
_SCALES = "--transition-scale=1.0 --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=10 --retry-beam=40"
_BEAMS = "--beam=15 --max-active=7000 --lattice-beam=6"
_ITERATIONS = "--num-iters 12 --max-iter-inc 8 --realign-iters 6"
_TREE = "1000 5000 $data data/lang $in/ali $out/gmm"
_SAME_PDFS = f"{PEER} agreement $ours $theirs"
_GRAPHS = "compile-train-graphs {0}/tree {0}/final.mdl data/lang/L.fst ark:$in/text.int ark:-"
_TO_ALIGNMENTS = "'ark:|gzip -c >'$out/ali.1.gz"
_SMALL_DECODING = (
    f"online2-wav-nnet3-latgen-faster --config={CHAIN}/conf/online.conf --frame-subsampling-factor=3 "
    f"--acoustic-scale=1 --beam=15 --max-active=7000 --lattice-beam=0.1 {CHAIN}/final.mdl "
    "exp/chain_tree/graph/HCLG.fst ark:$data/spk2utt scp:$data/wav.scp ark:/dev/null"
)
_TO_WORDS = f"senone transcribe $data --model {_LARGE} --lattices $out/decode"
_LARGE_DECODING = (
    f"mkdir $out/decode; cd {_LARGE}; online2-wav-nnet3-latgen-faster --config=conf/online.conf "
    "--config=conf/model.conf am/final.mdl graph/HCLG.fst ark:$data/spk2utt scp:$data/wav.scp "
    "'ark:|lattice-scale --acoustic-scale=10 ark:- ark:- | gzip -c >'$out/decode/lat.1.gz"
)
_SMALL_CONFIDENCES = (
    _SMALL_DECODING.replace("beam=0.1", "beam=6").replace("/dev/null", "- ")
    + f"| lattice-align-words data/lang/phones/word_boundary.int {CHAIN}/final.mdl ark:- ark:- "
    "| lattice-to-ctm-conf --decode-mbr=false ark:- -"
)
_FMLLR_ALIGNMENT = (
    "steps/make_mfcc.sh --nj 1 $data; steps/compute_cmvn_stats.sh $data; "
    "steps/align_fmllr.sh --nj 1 $data data/lang exp/tri3 $out/ali; steps/get_train_ctm.sh $data data/lang $out/ali"
)
_WITH_GMM = "cp -r $in/tri3 $out/am"
_WITH_NETWORK = "cp -r $in/am $out; mv $out/am/decode $out/am/first; echo --norm-means=false > $out/am/cmvn_opts"
_LATTICE_DECODING = f"{STORED} --lattice-beam 6 --online-ivector-dir $in/ivectors {_GRAPH} $data $out/am/decode"
_RESCORING = "--skip-scoring true in/libri5/lang in/lms/{} $data $out/am/first $out/am/decode"
_EGS = "--num-jobs-nnet 1 --num-utts-subset 10"
_CHAIN_SCHEDULE = """--feat-dir=$data --tree-dir=in/chain/tree --lat-dir=$in/ali --dir=$out/chain --use-gpu=false
    --cmd=run.pl --stage=-10
   --feat.online-ivector-dir=$in/ivectors --feat.cmvn-opts='--norm-means=false --norm-vars=false'
    --chain.xent-regularize=0.1 --chain.leaky-hmm-coefficient=0.1 --chain.apply-deriv-weights=false
    --trainer.num-epochs=1 --trainer.deriv-truncate-margin=10 --trainer.num-chunk-per-minibatch=64,32,16,8,4,2,1
    --trainer.optimization.num-jobs-initial=1 --trainer.optimization.num-jobs-final=1
    --egs.opts='--num-utts-subset 5' --egs.chunk-width=140,100,160 --egs.chunk-left-context=40
    --egs.chunk-left-context-initial=0""".replace("\n", " ")


def _accuracy(folder: str) -> str:
    return f"senone score $in/data $ours/{folder} $theirs/{folder} --graph {_GRAPH} --oracle | grep -E '^%(WER|Oracle)'"


_ACCURACY = _accuracy("am/decode")

MAIN_PATHS = [
    Row(
        "features",
        "senone steps make_mfcc --mfcc-config conf/mfcc_hires.conf $data",
        "compute-mfcc-feats --config=conf/mfcc_hires.conf scp:$data/wav.scp ark:- "
        "| copy-feats --compress=true ark:- ark,scp:$out/feats.ark,$out/feats.scp",
        "5h",
        data="audio",
        target=2,
    ),
    Row(
        "gmm_alignment",
        "senone steps align_si --nj 1 $data data/lang exp/tri3 $out",
        f"{_GRAPHS.format('exp/tri3')} | gmm-align-compiled {_SCALES} exp/tri3/final.mdl ark:- "
        '"ark,s,cs:apply-cmvn --utt2spk=ark:$data/utt2spk scp:$data/cmvn.scp scp:$data/feats.scp ark:- '
        f'| splice-feats ark:- ark:- | transform-feats exp/tri3/final.mat ark:- ark:-|" {_TO_ALIGNMENTS}',
        "5h",
        target=3,
        check=_SAME_PDFS,
    ),
    Row(
        "online_alignment",
        "senone steps online/nnet2/align --nj 1 $data data/lang exp/nnet2_online $out",
        f"{_GRAPHS.format('exp/nnet2_online')} | nnet-align-compiled {_SCALES} --use-gpu=no exp/nnet2_online/final.mdl "
        'ark:- "ark,s,cs:online2-wav-dump-features --config=$out/kaldi.conf ark:$data/spk2utt '
        f'scp:$data/wav.scp ark:-|" {_TO_ALIGNMENTS}',
        "1h",
        before="grep -v endpoint exp/nnet2_online/conf/online_nnet2_decoding.conf > $out/kaldi.conf",
        target=3,
        check=_SAME_PDFS,
    ),
    Row(
        "online_decoding",
        f"senone transcribe $data --model {CHAIN} --graph exp/chain_tree/graph",
        _SMALL_DECODING,
        "15min",
        target=2,
    ),
    Row(
        "audio_to_words",
        _TO_WORDS,
        _LARGE_DECODING,
        "dev7",
        "dev1",
        target=3,
        check=_accuracy("decode"),
    ),
    Row("audio_to_words (vosk)", _TO_WORDS, f"{PEER} vosk {_LARGE} $data/wav.scp", "dev7", "dev1"),
    Row(
        "search",
        f"{PEER} search {_MODEL} {_GRAPH} $in/scores.ark $out/lattices",
        f"latgen-faster-mapped {_BEAMS} --acoustic-scale=1 {_MODEL} {_GRAPH}/HCLG.fst ark:$in/scores.ark "
        "ark:$out/lattices",
        "dev7",
        "dev1",
        target=4,
    ),
    Row(
        "tanh_training",
        f"{PEER} tanh_pass in/tanh/0.mdl in/tanh/egs/egs.1.0.ark $out/1.mdl",
        "nnet-shuffle-egs --buffer-size=5000 ark:in/tanh/egs/egs.1.0.ark ark:- "
        "| nnet-train-parallel --num-threads=1 --minibatch-size=128 in/tanh/0.mdl ark:- $out/1.mdl",
        "1h",
        None,
        target=3,
    ),
]

COMMANDS = [
    Row("--help", "senone --help", None, None, "nothing"),
    Row("info (model)", "senone info $in/am/final.mdl", "nnet3-am-info $in/am/final.mdl", *_WORDS),
    Row(
        "info (corpus)", "senone info $data", "utils/validate_data_dir.sh $data; utils/data/get_utt2dur.sh $data", "5h"
    ),
    Row("score", "senone score $data/text $in/hyp", "compute-wer --text ark:$data/text ark:$in/hyp", "5h"),
    Row(
        "lm",
        "senone lm $in/text --order 3 --out $out/arpa",
        "utils/lang/make_kn_lm.py -ngram-order 3 -text $in/text -lm $out/arpa",
        *_WORDS,
    ),
    Row(
        "graph",
        "senone graph --model $in/model --lm $in/lm.arpa.gz --out $out/new",
        "utils/format_lm.sh $in/lang $in/lm.arpa.gz $in/dict/lexicon.txt $out/lang; "
        "utils/mkgraph.sh --self-loop-scale 1.0 $out/lang $in/am $out/graph",
        *_WORDS,
    ),
    Row("align", "senone align $data --out $out/new --format ctm", _FMLLR_ALIGNMENT, "1h", data="audio"),
    Row("transcribe", "senone transcribe $data", None, "dev7", "dev1"),
    Row("serve", f"{PEER} serve {_SMALL} $data/wav.scp", _SMALL_CONFIDENCES, "15min"),
    Row(
        "train",
        f"senone train $data --recipe gmm --lexicon {AN4}/an4.dic --lm {AN4}/an4.lm --out $out/model",
        None,
        "15min",
        None,
        data="audio",
    ),
]

PYTHON = [
    Row("import senone", "python -c 'import senone'", None, None, "nothing"),
    Row("Model.transcribe", f"{PEER} transcribe {_SMALL} $data/wav.scp", _SMALL_DECODING, "15min"),
    Row("Model.stream", f"{PEER} stream {_SMALL} $data/wav.scp", _SMALL_CONFIDENCES, "15min"),
    Row("Model.stream (large)", f"{PEER} stream {_LARGE} {_GRAPH} $data/wav.scp", _LARGE_DECODING, "dev7", "dev1"),
    Row("Model.align", f"{PEER} align $data", _FMLLR_ALIGNMENT, "1h", data="audio"),
    Row(
        "senone.vosk",
        f"{PEER} vosk shared/kaldi-made/an4-vosk $data/wav.scp senone.vosk",
        f"{PEER} vosk shared/kaldi-made/an4-vosk $data/wav.scp",
        "15min",
    ),
    Row("senone.train", f"{PEER} train $data {AN4}/an4.dic $out/model", None, None, "2min", data="audio"),
    Row("ChainData, ChainLoss", f"{PEER} chain_loss $data {AN4}/an4.dic $out/work", None, None, "2min", data="audio"),
]

STEPS = [
    step("utils/fix_data_dir.sh", "$data", "5h"),
    step("utils/copy_data_dir.sh", "$data $out/new", "5h"),
    step("utils/subset_data_dir.sh", "--first $data $(( ($(wc -l < $data/text) + 1) / 2 )) $out/new", "5h"),
    step("utils/split_data.sh", "$data $(( ($(wc -l < $data/text) + 999) / 1000 ))", "5h"),
    step("utils/data/modify_speaker_info.sh", "--utts-per-spk-max 2 $data $out/new", "5h"),
    step("utils/data/perturb_data_dir_speed_3way.sh", "$data $out/new", "5h", data="audio"),
    step("utils/data/perturb_data_dir_volume.sh", "$data", "5h", data="audio"),
    Row("steps data/import_corpus", "senone steps data/import_corpus $data $out/new", None, "5h", data="audio"),
    step("steps/make_mfcc.sh", "--nj 1 $data", "5h", data="audio"),
    step("steps/compute_cmvn_stats.sh", "$data", "5h"),
    step(
        "utils/prepare_lang.sh",
        "$out/dict $(cat $in/oov.txt) $out/tmp $out/lang",
        *_WORDS,
        before="cp -r $in/dict $out",
    ),
    step("utils/lang/check_phones_compatible.sh", "$in/lang/phones.txt $in/lang/phones.txt", None, "an4"),
    step("utils/format_lm.sh", "$in/lang $in/lm.arpa.gz $in/dict/lexicon.txt $out/lang", *_WORDS),
    step("utils/build_const_arpa_lm.sh", "$in/lm.arpa.gz $in/lang $out/lang", *_WORDS),
    step(
        "utils/mkgraph.sh", "--self-loop-scale 1.0 $out/lang $in/am $out/graph", *_WORDS, before="cp -r $in/lang $out"
    ),
    step(
        "steps/train_mono.sh",
        "--nj 1 --num-iters 10 --max-iter-inc 8 --realign-iters '1 2 4 6 8' $data data/lang $out/gmm",
        "1h",
        "2min",
    ),
    step("steps/train_deltas.sh", f"{_ITERATIONS} {_TREE}", "1h", "2min"),
    step("steps/train_lda_mllt.sh", f"{_ITERATIONS} --mllt-iters 2 {_TREE}", "1h", "2min"),
    step("steps/train_sat.sh", f"{_ITERATIONS} --fmllr-iters 2 {_TREE}", "1h", "2min"),
    step("steps/align_si.sh", "--nj 1 $data data/lang exp/tri3 $out/ali", "1h"),
    step("steps/align_fmllr.sh", "--nj 1 $data data/lang exp/tri3 $out/ali", "1h"),
    step("steps/align_fmllr_lats.sh", "--nj 1 $data data/lang exp/tri3 $out/ali", "1h"),
    step("steps/decode.sh", "--nj 1 --skip-scoring true exp/tri3/graph $data $out/am/new", "15min", before=_WITH_GMM),
    step(
        "steps/decode_fmllr.sh",
        "--nj 1 --skip-scoring true exp/tri3/graph $data $out/am/new",
        "15min",
        before=_WITH_GMM,
    ),
    step("steps/score_kaldi.sh", "$data exp/tri3/graph $out/am/decode", "1h", before=_WITH_GMM),
    step("steps/get_ctm.sh", "$data data/lang $out/am/decode", "1h", before=_WITH_GMM),
    step("steps/conf/get_ctm_conf.sh", "$data data/lang $out/am/decode", "1h", before=_WITH_GMM),
    step("steps/nnet2/get_lda.sh", "$data data/lang $in/ali $out/tanh", "1h", "2min"),
    step("steps/nnet2/get_egs.sh", f"{_EGS} $data data/lang $in/ali $out/tanh", "1h", "2min"),
    step(
        "steps/nnet2/train_tanh.sh",
        "--num-threads 1 --num-jobs-nnet 1 --num-epochs 1 --num-epochs-extra 0 --num-hidden-layers 2 "
        "--add-layers-period 1 --num-iters-final 2 --samples-per-iter $(( $(wc -l < $data/text) * 50 )) "
        "--egs-opts '--num-utts-subset 10' $data data/lang $in/ali $out/tanh",
        "15min",
        "2min",
    ),
    step(
        "steps/nnet2/decode.sh",
        "--nj 1 --skip-scoring true --transform-dir $in/ali exp/tri3/graph $data $out/am/new",
        "15min",
        before="cp -r exp/nnet2_tanh $out/am; mv $out/am/6.mdl $out/am/final.mdl",
    ),
    step(
        "steps/online/nnet2/get_pca_transform.sh",
        "--splice-opts '--left-context=3 --right-context=3' $data $out/pca",
        "1h",
        "2min",
        data="hires",
    ),
    step(
        "steps/online/nnet2/train_diag_ubm.sh",
        "--nj 1 --num-threads 1 --num-frames 100000 --num-iters 2 $data 128 $in/pca $out/ubm",
        "1h",
        "2min",
        data="hires",
    ),
    step(
        "steps/online/nnet2/train_ivector_extractor.sh",
        "--nj 1 --num-threads 1 --num-processes 1 --num-iters 2 $data in/1h/ubm $out/extractor",
        "1h",
        "15min",
        data="hires",
    ),
    step("steps/online/nnet2/extract_ivectors_online.sh", f"--nj 1 $data {EXTRACTOR} $out/new", "1h", data="hires"),
    *(
        step(
            f"steps/online/{kind}/prepare_online_decoding.sh",
            f"--mfcc-config {model}/conf/mfcc.conf data/lang {model}/ivector_extractor {model} $out/new",
            None,
            "nothing",
        )
        for kind, model in (("nnet2", "exp/nnet2_online"), ("nnet3", CHAIN))
    ),
    step("steps/online/nnet2/align.sh", "--nj 1 $data data/lang exp/nnet2_online $out/ali", "15min"),
    step("steps/nnet3/chain/gen_topo.py", "$(cat data/lang/phones/{nonsilence,silence}.csl)", None, "nothing"),
    step(
        "steps/nnet3/chain/build_tree.sh",
        "--frame-subsampling-factor 3 --context-opts '--context-width=2 --central-position=1' "
        "1000 $data in/chain/lang $in/ali $out/tree",
        "1h",
        "2min",
    ),
    step(
        "steps/nnet3/xconfig_to_configs.py",
        "--xconfig-file in/chain/xconfig --config-dir $out/configs",
        None,
        "nothing",
    ),
    step(
        "steps/nnet3/chain/train.py",
        _CHAIN_SCHEDULE,
        "15min",
        None,
        data="hires",
        before='sed "s|exp/chain_lstmb|$out/chain|" in/chain/xconfig > $out/xconfig; '
        "$([ $side = kaldi ] && echo steps/nnet3/xconfig_to_configs.py || echo senone steps nnet3/xconfig_to_configs) "
        "--xconfig-file $out/xconfig --config-dir $out/chain/configs",
    ),
    step(
        "steps/nnet3/decode.sh",
        "--skip-diagnostics true --frames-per-chunk 140 --extra-left-context 40 --extra-left-context-initial 0 "
        f"--extra-right-context-final 0 {_LATTICE_DECODING}",
        "dev7",
        "dev1",
        before=_WITH_NETWORK,
        target=3,
        check=_ACCURACY,
    ),
    step(
        "steps/nnet3/decode_looped.sh",
        f"--skip-diagnostics true --frames-per-chunk 30 {_LATTICE_DECODING}",
        "dev7",
        "dev1",
        before=_WITH_NETWORK,
        target=3,
        check=_ACCURACY,
    ),
    step(
        "steps/online/nnet3/decode.sh",
        f"{STORED} exp/chain_tree/graph $data $out/am/decode",
        "15min",
        before=f"cp -r {CHAIN} $out/am",
    ),
    step(
        "steps/lmrescore.sh",
        f"--self-loop-scale 1 {_RESCORING.format('medium')}",
        "dev13",
        "dev1",
        before=_WITH_NETWORK,
        target=2,
        check=_ACCURACY,
    ),
    Row(  # the script gives `fstproject` an option that today's OpenFst lacks, so these are its programs
        "steps lmrescore_const_arpa",
        f"senone steps lmrescore_const_arpa {_RESCORING.format('big')}",
        'mkdir $out/am/decode; lattice-lmrescore --lm-scale=-1 "ark:gunzip -c $out/am/first/lat.1.gz|" '
        "'fstproject --project_type=output in/libri5/lang/G.fst|' ark:- "
        '| lattice-lmrescore-const-arpa ark:- in/lms/big/G.carpa "ark:|gzip -c >$out/am/decode/lat.1.gz"',
        "dev13",
        "dev1",
        before=_WITH_NETWORK,
        target=2,
        check=_ACCURACY,
    ),
]

TABLE = {"Main paths": MAIN_PATHS, "Commands": COMMANDS, "Python": PYTHON, "Steps": STEPS}
