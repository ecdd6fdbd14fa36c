"""Large-vocabulary decoding at length: Kaldi's libri5 chain model and a 40,000-word trigram, on libri5's dev set."""

from functools import cache

import soundfile
from bench import Bench
from material import LIBRI5, large_model, write_data
from measure import compare, limit


@cache
def _prepare(bench: Bench) -> None:
    bench.run("rm -rf large dev")
    large_model(bench, "large")
    write_data(bench, "dev", f"{LIBRI5}/dev")


def two_cores(bench: Bench) -> None:
    _prepare(bench)
    bench.run("senone transcribe $(head -1 dev/wav.scp | cut -d' ' -f2) --model large")
    both, one = (bench.run("senone transcribe dev --model large", cores) for cores in (2, 1))
    compare("Audio to words on two cores, beside one", both, one, 1.8)


def long_file(bench: Bench) -> None:
    _prepare(bench)
    costs, paths = {}, (bench.root / "dev/wav.scp").read_text().split()[1::2]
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
