import shlex
from pathlib import Path

from senone.cli.common import Config, Jobs
from senone.demo.run import run_demo


def demo(*, out: Path = Path("senone-demo"), jobs: Jobs = None, config: Config = None) -> None:
    """Synthesise a small corpus, train on it, then transcribe and align voices that the model has not heard.

    Args:
        out: The folder for the corpus, the model and the results.
    """
    result, here = run_demo(out, jobs), shlex.quote(str(out))
    audio, text = (shlex.quote(str(result.sample.with_suffix(suffix))) for suffix in (".wav", ".lab"))
    print(f"""
The speech in this demo is synthetic (eSpeak NG), and much easier than that of real people.

On {result.num_voices} voices that the model has not heard:
  {result.errors.line()}
  word starts are within 50 ms of the synthesiser's own for {result.close_starts:.0%} of words

Files:
  {out / "corpus"}    the audio, its transcripts, the lexicon and the language model
  {out / "model"}     the trained model
  {out / "hyp.txt"}   what it heard
  {out / "aligned"}   TextGrids, to open in Praat

Try next:
  senone transcribe {audio} --model {here}/model --format json
  senone align {audio} {text} --model {here}/model --out {here}/mine
  senone score {here}/corpus/test {here}/hyp.txt --details
  senone train YOUR_CORPUS --lexicon YOUR_LEXICON --out YOUR_MODEL""")
