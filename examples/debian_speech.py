"""Lay out Debian's recordings as OUT/train and OUT/test: python examples/debian_speech.py russian|french OUT

Russian needs the package festvox-ru, and French asterisk-core-sounds-fr and asterisk-core-sounds-fr-wav.
"""

import gzip
import re
import shutil
import sys
from pathlib import Path

language, out = sys.argv[1:]
if language == "russian":
    voice = Path("/usr/share/festival/voices/russian/msu_ru_nsh_clunits")
    audio, texts = voice / "wav", re.findall(r'\( (\S+) "(.*)" \)', (voice / "etc/txt.done.data").read_text("utf-8"))
else:
    listing = gzip.decompress(Path("/usr/share/doc/asterisk-core-sounds-fr/core-sounds-fr.txt.gz").read_bytes())
    audio, texts = Path("/usr/share/asterisk/sounds/fr_CA_f_June"), re.findall(r"(?m)^(\S+): (.+)", listing.decode())

for number, (name, text) in enumerate(texts):
    if (source := audio / f"{name}.wav").exists():
        target = Path(out, "train" if number % 10 else "test", "speaker", name.replace("/", "-"))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, f"{target}.wav")
        Path(f"{target}.txt").write_text(text, "utf-8")
