"""Graphs beside those of Kaldi's `mkgraph.sh`, and models with new graphs in Kaldi's and Vosk's hands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from oracle import best_words, integer_lists, transcripts
from support import refusal, senone, write

from senone.fst.files import read_fst
from senone.graph.grammar_sources import trigram_of
from senone.graph.lang import Lang
from senone.io.kaldi import Writer
from senone.io.tables import write_ark
from senone.lang.symbols import SymbolTable, check_phones_compatible
from senone.recognize.layout import Layout
from senone.training.workspace import contents

ONE_THREAD = "OPENBLAS_NUM_THREADS=1"  # on a busy machine, its threads spend most of the time waiting


@pytest.fixture(scope="module")
def few(root):
    senone("steps", "subset_data_dir", "--first", root / "data/test", 12, root / "data/few_for_graphs")
    return root / "data/few_for_graphs"


def an4_sources(shared):
    return "--lexicon", shared / "corpora/an4/an4.dic", "--lm", shared / "corpora/an4/an4.lm"


def kaldi_hclg(sh, lang, model, context, scales, out):
    """The programs of Kaldi's recipe, in their order."""
    sh(
        f"fsttablecompose {lang}/L_disambig.fst {lang}/G.fst | fstdeterminizestar --use-log=true "
        f"| fstcomposecontext {context} --read-disambig-syms={lang}/phones/disambig.int {out}.labels "
        f"| fstarcsort > {out}.clg && make-h-transducer --disambig-syms-out={out}.ids --transition-scale={scales[0]} "
        f"{out}.labels {model}/tree {model}/final.mdl > {out}.h && fsttablecompose {out}.h {out}.clg "
        f"| fstdeterminizestar --use-log=true | fstrmsymbols {out}.ids | fstrmepslocal | fstminimizeencoded "
        f"| add-self-loops --self-loop-scale={scales[1]} --reorder=true {model}/final.mdl > {out}"
    )


@pytest.mark.parametrize(
    ("model", "options"), [("tri3", ()), ("chain_tree", ("--self-loop-scale", 1, "--left-biphone"))]
)
def test_mkgraph_writes_kaldis_files(sh, tmp_path, model, options):
    senone("steps", "utils/mkgraph.sh", *options, "data/lang_test", f"exp/{model}", tmp_path)
    ours, theirs = contents(tmp_path), contents(Path(f"exp/{model}/graph"))
    assert {name for name in ours | theirs if ours.get(name) != theirs.get(name)} == {"HCLG.fst", "G.fst"}
    sh(f"fstequal {tmp_path}/G.fst data/lang_test/G.fst")
    kinds = sh(f"for name in G HCLG; do fstinfo {tmp_path}/$name.fst | grep 'fst type'; done").split()
    assert kinds[2::3] == ["vector", "const"]
    assert len(read_fst(tmp_path / "HCLG.fst").arcs) < 1.05 * len(read_fst(Path(f"exp/{model}/graph/HCLG.fst")).arcs)


@pytest.mark.parametrize(("model", "width", "scales"), [("tri3", 3, (0.7, 0.2)), ("chain_tree", 2, (1, 1))])
def test_best_paths_and_their_costs_are_kaldis(sh, tmp_path, model, width, scales):
    """With a back-off trigram, a wide beam, and scores that are noise, so that paths of every kind win."""
    lang, model = Lang(shutil.copytree("data/lang", tmp_path / "lang")), f"exp/{model}"
    trigram_of(list(transcripts(Path("data/train/text").read_text()).values())[:150], lang.vocabulary).write(
        tmp_path / "lm"
    )
    sh(f"arpa2fst --disambig-symbol=#0 --read-symbol-table={lang.folder}/words.txt {tmp_path}/lm {lang.folder}/G.fst")
    senone(
        "steps",
        "mkgraph",
        "--transition-scale",
        scales[0],
        "--self-loop-scale",
        scales[1],
        lang.folder,
        model,
        tmp_path,
    )
    kaldi_hclg(sh, lang.folder, model, f"--context-size={width} --central-position=1", scales, tmp_path / "theirs")
    rng, pdfs = np.random.default_rng(0), int((tmp_path / "num_pdfs").read_text())
    write_ark(
        tmp_path / "scores", ((f"u{n}", rng.normal(0, 3, (70, pdfs)).astype("f4")) for n in range(8)), Writer.array
    )

    def decode(graph):
        sh(
            f"latgen-faster-mapped --acoustic-scale=1 --beam=40 --lattice-beam=0.5 {model}/final.mdl "
            f"{tmp_path}/{graph} ark:{tmp_path}/scores ark:- "
            f"| lattice-align-words {tmp_path}/phones/word_boundary.int {model}/final.mdl ark:- ark:- "
            f"| lattice-1best ark:- ark:- | nbest-to-linear ark:- ark:{tmp_path}/ids ark:{tmp_path}/words "
            f"ark,t:{tmp_path}/costs"
        )
        found = [
            {key: list(row) for key, row in integer_lists(f"cat {tmp_path}/{n}").items()} for n in ("ids", "words")
        ]
        return found, [float(cost) for cost in transcripts((tmp_path / "costs").read_text()).values()]

    (ours, our_costs), (theirs, their_costs) = decode("HCLG.fst"), decode("theirs")
    assert ours == theirs
    assert sum(map(len, ours[1].values())) > 16
    assert our_costs == pytest.approx(their_costs, abs=0.03)


def test_mkgraph_honours_or_refuses_each_option(sh, capsys, tmp_path):
    lang = shutil.copytree("data/lang", tmp_path / "lang")
    unknown, other = Lang(lang).vocabulary.unknown, Lang(lang).words.ids["YES"]
    sh(f"printf '0 0 {unknown} {unknown}\\n0 1 {other} {other}\\n1 0 0 0\\n1\\n' | fstcompile > {lang}/G.fst")
    for options, words in (((), {0, unknown, other}), (("--remove-oov", "--mono"), {0, other})):
        senone("steps", "mkgraph", *options, lang, "exp/mono", tmp_path / "graph")
        assert set(read_fst(tmp_path / "graph/HCLG.fst").arcs["olabel"]) == words
    rest = "exp/tri3", tmp_path / "refused"
    assert "--quinphone contradicts" in refusal(capsys, "steps", "mkgraph", "--quinphone", lang, *rest)
    assert "--reorder is not" in refusal(capsys, "steps", "mkgraph", "--reorder", "false", lang, *rest)
    assert "G.fst: no such file" in refusal(capsys, "steps", "mkgraph", "data/lang", *rest)
    sh(f"printf '0 1 {other} {other}\\n' | fstcompile > {lang}/G.fst")
    assert "would be empty" in refusal(capsys, "steps", "mkgraph", lang, *rest)
    sh(f"printf '0 1 9999 9999\\n1\\n' | fstcompile > {lang}/G.fst")
    assert "words.txt lacks" in refusal(capsys, "steps", "mkgraph", lang, *rest)
    assert not rest[1].exists()


def test_prepare_lang_keeps_the_numbers_of_a_phone_table(sh, capsys, tmp_path):
    source = shutil.copytree("data/local/dict", tmp_path / "dict")
    phones = (source / "nonsilence_phones.txt").read_text().splitlines()
    write(source / "nonsilence_phones.txt", "\n".join(phones[::-1]))
    command = "steps", "prepare_lang", "--phone-symbol-table", "data/lang/phones.txt"
    senone(*command, source, "<UNK>", tmp_path / "tmp", tmp_path / "lang")
    assert (tmp_path / "lang/phones.txt").read_text() == Path("data/lang/phones.txt").read_text()
    sh(f"fstisomorphic {tmp_path}/lang/L.fst data/lang/L.fst")
    rest = source, "<UNK>", tmp_path / "tmp", tmp_path / "refused"
    assert "--position-dependent-phones" in refusal(capsys, *command, "--position-dependent-phones", "false", *rest)
    write(source / "nonsilence_phones.txt", "\n".join([*phones, "ZH"]))
    assert "lacks these phones of the lexicon: ZH_B" in refusal(capsys, *command, *rest)


@pytest.mark.parametrize(("name", "graph"), [("chain_lstmb_online", "chain_tree"), ("nnet2_online", "tri3")])
def test_an_online_folder_becomes_a_whole_model(sh, shared, few, capsys, tmp_path, name, graph):
    senone("graph", "--model", f"exp/{name}", *an4_sources(shared), "--out", out := tmp_path / "model")

    def heard(*model):
        capsys.readouterr()
        senone("transcribe", few, "--jobs", 1, "--model", *model)
        return transcripts(capsys.readouterr().out.replace(" OH", " O"))  # homophones of equal cost

    ours = heard(out)
    assert ours == heard(f"exp/{name}", "--graph", f"exp/{graph}/graph")
    senone("align", few, "--jobs", 1, "--model", out, "--out", tmp_path / "aligned")
    assert len(list(tmp_path.glob("aligned/**/*.TextGrid"))) == 12

    kind, config = ("nnet3", "online") if "chain" in name else ("nnet2", "online_nnet2_decoding")
    sh(
        f"{ONE_THREAD} online2-wav-{kind}-latgen-faster --config=conf/{config}.conf --config=conf/model.conf "
        f"am/final.mdl graph/HCLG.fst ark:{few}/spk2utt scp:{few}/wav.scp ark:{tmp_path}/lattices",
        out,
    )
    theirs = best_words(f"cat {tmp_path}/lattices", out / "graph/words.txt", 1 if "chain" in name else 0.1)
    assert sum(theirs[key].replace("OH", "O") == ours[key] for key in ours) >= 10


def test_stock_vosk_loads_a_converted_chain_model(sh, shared, few, tmp_path):
    vosk = pytest.importorskip("vosk", reason="needs the vosk package")
    key, clip = (few / "wav.scp").read_text().split()[:2]
    said = transcripts((few / "text").read_text())
    phrases = "--phrases", write(tmp_path / "phrases", "\n".join(said.values()))
    senone(
        "graph", "--model", "exp/chain_lstmb_online", *an4_sources(shared)[:2], *phrases, "--out", tmp_path / "model"
    )
    recogniser = vosk.KaldiRecognizer(vosk.Model(str(tmp_path / "model")), 16000)
    recogniser.AcceptWaveform(soundfile.read(clip, dtype="int16")[0].tobytes())
    assert json.loads(recogniser.FinalResult())["text"] == said[key]


def test_a_vosk_folder_keeps_its_phone_numbers(shared, kaldi, capsys, tmp_path):
    model, out = shared / "kaldi-made/libri5", tmp_path / "model"
    command = "graph", "--model", model, "--out", out, "--phrases", write(tmp_path / "phrases", "hello world\n")
    assert "give one with --lexicon" in refusal(capsys, *command)
    lexicon = write(tmp_path / "lexicon", "hello HH AH L OW\nworld W ER L D\n")
    assert "for AH it has AH0, AH1, AH2" in refusal(capsys, *command, "--lexicon", lexicon)
    assert "graph/G.fst" in refusal(capsys, *command[:5], "--lexicon", lexicon)
    senone(*command, "--lexicon", write(lexicon, "hello hh ah0 l ow1\nworld w er1 l d\n"))
    check_phones_compatible(model / "graph/phones.txt", out / "graph/phones.txt")
    assert "hello hello HH_B AH0_I L_I OW1_E" in (out / "lang/phones/align_lexicon.txt").read_text()
    assert (out / "graph/phones/silence.csl").read_text() == (model / "graph/phones/silence.csl").read_text()
    assert "<UNK>" in SymbolTable.read(out / "graph/words.txt").ids
    acoustic = {name: value for name, value in contents(model).items() if not name.startswith("graph/")}
    assert acoustic.items() <= contents(out).items()


def test_vosks_own_settings_carry_over_and_its_rescoring_does_not(sh, shared, few, capsys, tmp_path):
    model = shutil.copytree(shared / "kaldi-made/an4-vosk", tmp_path / "vosk", copy_function=shutil.copyfile)
    for folder in (model, model / "am", model / "graph"):
        folder.chmod(0o755)
    shutil.copyfile("exp/chain_tree/tree", model / "am/tree")
    shutil.copyfile("exp/chain_tree/phones.txt", model / "graph/phones.txt")
    write(model / "rescore/G.fst", "in the old word numbers")
    write(model / "README", "who made it")
    command = "graph", "--model", model, *an4_sources(shared), "--out"
    senone(*command, out := tmp_path / "new")
    assert {path.name for path in out.iterdir()} == {"README", "am", "conf", "graph", "ivector", "lang", "senone.json"}
    before, after = (Layout(folder).online_setup() for folder in (model, out))
    assert (after.features, after.silence) == (before.features, before.silence)
    assert after.ivectors.options == before.ivectors.options
    sh(
        f"{ONE_THREAD} online2-wav-nnet3-latgen-faster --config=conf/online.conf --config=conf/model.conf "
        f"am/final.mdl graph/HCLG.fst ark:{few}/spk2utt scp:{few}/wav.scp ark:/dev/null",
        out,
    )

    assert "move it away" in refusal(capsys, *command, model, "--overwrite")
    shutil.rmtree(model / "rescore")
    acoustic = {name: value for name, value in contents(model).items() if not name.startswith("graph/")}
    senone(*command, model, "--overwrite")
    assert acoustic.items() <= contents(model).items()
    assert contents(model)["graph/HCLG.fst"] == contents(out)["graph/HCLG.fst"]


def test_a_model_with_no_tree_is_refused(shared, capsys, tmp_path):
    model = shared / "kaldi-made/an4-vosk"
    assert "no decision tree" in refusal(capsys, "graph", "--model", model, *an4_sources(shared), "--out", tmp_path)
