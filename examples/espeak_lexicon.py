"""An IPA lexicon from eSpeak NG for a list of words: python examples/espeak_lexicon.py VOICE WORDS > lexicon.txt"""

import re
import subprocess
import sys
from pathlib import Path

voice, listing = sys.argv[1:]
words = [line.split()[0] for line in Path(listing).read_text("utf-8").splitlines() if line[:1].isalnum()]
# With no punctuation and with -l, each line is one clause, and gives one line of phones.
text = "".join(re.sub(r"[!-&(-/:-@]", " ", word) + "\n" for word in words)
command = ["espeak-ng", "-q", "-v", voice, "--ipa", "--sep= ", "-l", "1000"]
said = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
for word, line in zip(words, said.splitlines(), strict=True):
    # It names the language of a borrowed word in brackets, and has some marks of its own on vowels.
    if phones := re.sub(r'\(\S+\)|[-"^]', "", line).split():
        print(word, *phones)
