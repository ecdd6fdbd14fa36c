import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from oracle import agreement, best_words, integer_lists, matrices, transcripts, wer
from support import refusal, senone, write

import senone as package
from senone.corpus.textgrid import read_textgrid
from senone.graph.lang import Lang
from senone.hmm.transitions import TransitionModel
from senone.io.kaldi import Reader, read_object
from senone.io.tables import Table
from senone.io.text import read_keyed
from senone.training.alignments import each_alignment

CHAIN, GRAPH, NNET2 = "exp/chain_lstmb_online", "exp/chain_tree/graph", "exp/nnet2_online"
SEARCH = "--frame-subsampling-factor=3 --acoustic-scale=1.0 --beam=15 --max-active=7000 --lattice-beam=1"
HIRES = "compute-mfcc-feats --config=conf/mfcc_hires.conf scp:data/test/wav.scp ark:-"


def cosines(ours, theirs):
    assert ours.keys() == theirs.keys()
    first, second = (np.concatenate([table[key] for key in sorted(table)]) for table in (ours, theirs))
    return (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.mark.parametrize("extractor", ["an4/exp/chain_lstmb_online/ivector_extractor", "libri5/ivector"])
def test_online_ivectors(sh, features, shared, tmp_path, extractor):
    step = "steps", "online/nnet2/extract_ivectors_online", "--max-count", 100, "--compress", "false"
    senone(*step, "data/test_hires", shared / "kaldi-made" / extractor, tmp_path)
    theirs = matrices(
        f"ivector-extract-online2 --config={tmp_path}/conf/ivector_extractor.conf ark:data/test/spk2utt "
        "scp:data/test_hires/feats.scp ark:-"
    )
    assert cosines(Table.from_scp(tmp_path / "ivector_online.scp", Reader.matrix), theirs).min() > 0.999


@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("online", ""),
        ("looped", "--frames-per-chunk=30"),
        (
            "chunked",
            "--frames-per-chunk=140 --extra-left-context=40 --extra-right-context=0 "
            "--extra-left-context-initial=0 --extra-right-context-final=0",
        ),
        ("chunked", "--frames-per-chunk=20 --extra-left-context=5 --extra-left-context-initial=12"),
    ],
)
def test_each_mode_hears_what_kaldi_hears(sh, capsys, tmp_path, mode, flags):
    model = f"{SEARCH} {flags} {CHAIN}/final.mdl {GRAPH}/HCLG.fst"
    if mode == "online":
        command = (
            f"online2-wav-nnet3-latgen-faster --config={CHAIN}/conf/online.conf {model} ark:data/test/spk2utt "
            "scp:data/test/wav.scp ark:-"
        )
    else:
        sh(
            f"{HIRES} > {tmp_path}/feats; ivector-extract-online2 --config={CHAIN}/conf/ivector_extractor.conf "
            f"ark:data/test/spk2utt ark:{tmp_path}/feats ark:{tmp_path}/iv"
        )
        command = (
            f"nnet3-latgen-faster{'-looped' * (mode == 'looped')} --online-ivectors=ark:{tmp_path}/iv "
            f"--online-ivector-period=10 {model} ark:{tmp_path}/feats ark:-"
        )
    theirs = best_words(command, Path(GRAPH, "words.txt"))
    senone("transcribe", "data/test", "--model", CHAIN, "--graph", GRAPH, "--mode", mode, *flags.split())
    ours = transcripts(capsys.readouterr().out)
    assert len(theirs) == 130
    assert np.mean([ours[key] == words for key, words in theirs.items()]) >= 0.98


def test_a_vosk_folder_weights_silence_as_kaldi_does(sh, shared, capsys, tmp_path):
    model = shutil.copytree(shared / "kaldi-made/an4-vosk", tmp_path / "vosk", copy_function=shutil.copyfile)
    (model / "graph").chmod(0o755)
    for name in ("HCLG.fst", "words.txt"):
        shutil.copy(Path(GRAPH, name), model / "graph")
    weighting = (
        "--ivector-silence-weighting.silence-weight=0.001 "
        "--ivector-silence-weighting.silence-phones=1:2:3:4:5:6:7:8:9:10"
    )
    command = (
        f"online2-wav-nnet3-latgen-faster --config={CHAIN}/conf/online.conf {weighting} {SEARCH} {CHAIN}/final.mdl "
        f"{GRAPH}/HCLG.fst"
    )
    theirs = best_words(f"{command} ark:data/test/spk2utt scp:data/test/wav.scp ark:-", Path(GRAPH, "words.txt"))
    senone("transcribe", "data/test", "--model", model)
    ours = transcripts(capsys.readouterr().out)
    assert np.mean([ours[key] == words for key, words in theirs.items()]) >= 0.98


def numbered_text(folder, path):
    ids = Lang(Path("data/lang")).words.ids
    rows = (
        f"{key} {' '.join(str(ids.get(word, ids['<UNK>'])) for word in text.split())}\n"
        for key, (_, text) in sorted(read_keyed(folder / "text").items())
    )
    return write(path, "".join(rows))


@pytest.mark.parametrize("segments", [False, True])
def test_alignment_straight_from_audio(sh, tmp_path, segments):
    data, audio = shutil.copytree("data/test", tmp_path / "data"), f"scp:{tmp_path}/data/wav.scp"
    text = (data / "text").read_text()
    write(
        data / "text",
        text.replace(" THREE", " XYLOPHONE", 1).replace("fcaw-an407 ", "fcaw-an407 " + "APOSTROPHE " * 40),
    )
    write(data / "text", re.sub(r"marh-an43[1-4] .*\n", "", (data / "text").read_text()))  # heard, but not aligned
    if segments:
        write(data / "segments", "".join(f"{key} {key} 0.05 -1\n" for key in read_keyed(data / "wav.scp")))
        audio = f"'ark,s,cs:extract-segments {audio} {data}/segments ark:-|'"
    senone(
        "steps",
        "online/nnet2/align",
        "--nj",
        3,
        "--cmd",
        "run.pl --mem 2G",
        "--use-gpu",
        "yes",
        data,
        "data/lang",
        NNET2,
        ali := tmp_path / "ali",
    )

    features = f"online2-wav-dump-features --config={ali}/feature.conf ark:{data}/spk2utt {audio} ark:{tmp_path}/feats"
    graphs = (
        f"compile-train-graphs {NNET2}/tree {NNET2}/final.mdl data/lang/L.fst "
        f"ark:{numbered_text(data, tmp_path / 'words')} ark:-"
    )
    scales = "--transition-scale=1.0 --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=10 --retry-beam=40"
    theirs = integer_lists(
        f"{features} && {graphs} | nnet-align-compiled {scales} {NNET2}/final.mdl ark:- ark:{tmp_path}/feats ark:-"
    )
    model = read_object(ali / "final.mdl", TransitionModel.read)
    assert agreement(dict(each_alignment(ali, model)), theirs, model.pdf) >= 0.99
    assert len(integer_lists(f"gunzip -c {ali}/ali.*.gz | ali-to-phones {ali}/final.mdl ark:- ark:-")) == 125
    assert "fcaw-an407" in (ali / "log/align.1.log").read_text()
    names = {path.name for path in ali.iterdir()}
    assert names == {
        "ali.1.gz",
        "ali.2.gz",
        "ali.3.gz",
        "num_jobs",
        "tree",
        "final.mdl",
        "phones.txt",
        "feature.conf",
        "log",
    }


@pytest.mark.parametrize(("model", "step"), [(NNET2, 0.01), (CHAIN, 0.03)])
def test_textgrids_from_a_kaldi_folder(sh, tmp_path, model, step):
    senone("align", "data/test", "--model", model, "--lang", "data/lang", "--out", tmp_path)
    words = read_textgrid(tmp_path / "fcaw-an406.TextGrid")["words"]
    assert " ".join(word for *_, word in words) == "RUBOUT G M E F THREE NINE"
    assert [start / step for start, *_ in words] == pytest.approx([round(start / step) for start, *_ in words])
    assert [start for start, *_ in words] == pytest.approx([0.27, 1.17, 1.68, 2.1, 2.43, 2.97, 3.39], abs=0.15)


def test_an_nnet2_online_folder_transcribes(sh, capsys):
    senone("transcribe", "data/test", "--model", NNET2, "--graph", "exp/tri3/graph")
    command = (
        f"online2-wav-nnet2-latgen-faster --config={NNET2}/conf/online_nnet2_decoding.conf --beam=15 "
        f"{NNET2}/final.mdl exp/tri3/graph/HCLG.fst"
    )
    theirs = best_words(f"{command} ark:data/test/spk2utt scp:data/test/wav.scp ark:-", Path(GRAPH, "words.txt"), 0.1)
    assert wer(Path("data/test/text"), transcripts(capsys.readouterr().out)) == pytest.approx(
        wer(Path("data/test/text"), theirs), abs=0.5
    )


def test_parts_of_other_models_are_refused(sh, shared, capsys, tmp_path):
    assert "another acoustic model" in refusal(
        capsys, "transcribe", "data/test", "--model", CHAIN, "--graph", "exp/tri3/graph"
    )
    assert "another acoustic model" in refusal(capsys, "transcribe", "data/test", "--model", NNET2, "--graph", GRAPH)
    assert "phone sets" in refusal(
        capsys, "transcribe", "data/test", "--model", shared / "kaldi-made/libri5", "--graph", GRAPH
    )
    assert "no decision tree" in refusal(
        capsys,
        "align",
        "data/test",
        "--model",
        shared / "kaldi-made/an4-vosk",
        "--lang",
        "data/lang",
        "--out",
        tmp_path,
    )
    assert "online_nnet2_decoding.conf: no such file" in refusal(
        capsys, "steps", "online/nnet2/align", "data/test", "data/lang", CHAIN, tmp_path
    )
    model = shutil.copytree(NNET2, tmp_path / "model")
    shutil.copy("exp/chain_tree/tree", model)
    assert "tree: has 424 pdfs" in refusal(
        capsys, "align", "data/test", "--model", model, "--lang", "data/lang", "--out", tmp_path / "out"
    )


def test_configs_resolve_inside_the_folder_and_run_nothing(sh, capsys, tmp_path):
    model, clip = shutil.copytree(CHAIN, tmp_path / "moved"), "wav/fcaw-an406.wav"
    for config in (model / "conf").iterdir():
        write(config, config.read_text().replace("=exp/", "=/home/someone/kaldi/egs/an4/s5/exp/"))
    assert package.load(model, GRAPH).transcribe(clip) == package.load(CHAIN, GRAPH).transcribe(clip)
    write(model / "conf/online.conf", f"--mfcc-config=touch {tmp_path}/ran |")
    assert "online.conf:1: names a command" in refusal(capsys, "transcribe", clip, "--model", model, "--graph", GRAPH)
    assert not (tmp_path / "ran").exists()


def test_an_extractor_trained_by_the_steps_works_in_kaldi(sh, features, capsys, tmp_path):
    data, step = "data/test_hires", lambda name, *words: senone("steps", f"online/{name}", *words)
    step(
        "nnet2/get_pca_transform",
        "--splice-opts",
        "--left-context=3 --right-context=3",
        "--subsample",
        2,
        data,
        tmp_path / "pca",
    )
    step(
        "nnet2/train_diag_ubm", "--num-frames", 20000, "--num-threads", 8, data, 32, tmp_path / "pca", tmp_path / "ubm"
    )
    step("nnet2/train_ivector_extractor", "--ivector-dim", 30, data, tmp_path / "ubm", tmp_path / "extractor")
    step(
        "nnet3/prepare_online_decoding",
        "--mfcc-config",
        "conf/mfcc_hires.conf",
        "data/lang",
        tmp_path / "extractor",
        CHAIN,
        online := tmp_path / "online",
    )
    step(
        "nnet2/prepare_online_decoding",
        "--mfcc-config",
        "conf/mfcc_hires.conf",
        "data/lang",
        tmp_path / "extractor",
        NNET2,
        tmp_path / "online2",
    )

    # With one utterance to a speaker, each one's nearest i-vector should still be of the same person.
    singles = '\'ark:cut -d" " -f1 data/test/utt2spk | sed "s/.*/& &/"|\''
    found = matrices(
        f"ivector-extract-online2 --config={online}/conf/ivector_extractor.conf {singles} scp:{data}/feats.scp ark:-"
    )
    speakers = np.array([key[:4] for key in found])
    vectors = np.array([rows[-1] / np.linalg.norm(rows[-1]) for rows in found.values()])
    assert (speakers[(vectors @ vectors.T - 2 * np.eye(130)).argmax(axis=1)] == speakers).mean() > 0.8
    sh(f"grep -v endpoint {tmp_path}/online2/conf/online_nnet2_decoding.conf > {tmp_path}/feature.conf")
    dumped = matrices(
        f"online2-wav-dump-features --config={tmp_path}/feature.conf 'ark:echo a fcaw-an406|' "
        "scp:data/test/wav.scp ark:-"
    )
    assert dumped["fcaw-an406"].shape == (398, 70)
    senone("transcribe", "wav/fcaw-an406.wav", "--model", online, "--graph", GRAPH, "--format", "json")
    command = (
        f"online2-wav-nnet3-latgen-faster --config={online}/conf/online.conf {SEARCH} {online}/final.mdl "
        f"{GRAPH}/HCLG.fst"
    )
    theirs = best_words(f"{command} 'ark:echo a fcaw-an406|' scp:data/test/wav.scp ark:-", Path(GRAPH, "words.txt"))
    assert json.loads(capsys.readouterr().out)["text"] == theirs["fcaw-an406"]
