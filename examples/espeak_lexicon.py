"""An IPA lexicon from eSpeak NG for a list of words: python examples/espeak_lexicon.py VOICE WORDS > lexicon.txt"""

import re
import subprocess
import sys
from pathlib import Path

voice, listing = sys.argv[1:]
words = [line.split()[0] for line in Path(listing).read_text("utf-8").splitlines() if line[:1].isalnum()]
for word in words:
    command = ["espeak-ng", "-q", "-v", voice, "--ipa", "--sep= "]
    said = subprocess.run(command, input=word, capture_output=True, encoding="utf-8", check=True).stdout
    # It names the language of a borrowed word in brackets, and marks some weak forms with a hyphen.
    if phones := re.sub(r'\(\S+\)|[-"^]', "", said).split():
        print(word, *phones)
