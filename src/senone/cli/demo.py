import shlex
from pathlib import Path

from senone.cli.common import Config, Jobs
from senone.demo.run import SENTENCE, claim_demo_folder, run_demo, try_built_in_model


def demo(*, out: Path = Path("senone-demo"), jobs: Jobs = None, config: Config = None) -> None:
    """Try the built-in English model, then train a model on synthetic speech and try that on voices new to it.

    Args:
        out: The folder for the corpus, the model and the results.
    """
    claim_demo_folder(out)
    clip, heard, aligned = try_built_in_model(out)
    print(f"The built-in English model, on {clip}:\n  said:   {SENTENCE}\n  heard:  {heard.text}\n  aligned:")
    for word in aligned.words:
        print(f"    {word.start:5.2f} {word.end:5.2f}  {word.text:10}{word.spoken or word.mark}")
    print("\nNow a model is trained from nothing.", flush=True)

    result, here = run_demo(out, jobs), shlex.quote(str(out))
    audio, text = (shlex.quote(str(result.sample.with_suffix(suffix))) for suffix in (".wav", ".lab"))
    print(f"""
The speech in this demo is synthetic (eSpeak NG). For a model trained on it, it is much easier than that of real people.

On {result.num_voices} voices that the model has not heard:
  {result.errors.line()}
  word starts are within 50 ms of the synthesiser's own for {result.close_starts:.0%} of words

Files:
  {out / "corpus"}    the audio, its transcripts, the lexicon and the language model
  {out / "model"}     the trained model
  {out / "hyp.txt"}   what it heard
  {out / "aligned"}   TextGrids, to open in Praat

Try next:
  senone transcribe YOUR_AUDIO
  senone align YOUR_AUDIO YOUR_TEXT --out aligned
  senone transcribe {audio} --model {here}/model --format json
  senone align {audio} {text} --model {here}/model --out {here}/mine
  senone score {here}/corpus/test {here}/hyp.txt --details
  senone train YOUR_CORPUS --lexicon YOUR_LEXICON --out YOUR_MODEL""")
