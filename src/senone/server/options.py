"""What a server listens to, and its limits."""

from typing import Literal

from pydantic import Field

from senone.io.audio import HIGHEST_RATE, LOWEST_RATE
from senone.options import Options

MOST_MESSAGE_BYTES = 1 << 22
MOST_ALTERNATIVES = 100

Protocol = Literal["vosk", "kaldi-tcp", "wyoming"]

# As in each protocol's own server. Kaldi's clients may end their audio just by sending no more.
_DEFAULTS = {
    "vosk": {"port": 2700, "rate": 8000, "idle_seconds": 60},
    "kaldi-tcp": {"port": 5050, "rate": 16000, "idle_seconds": 3},
    "wyoming": {"port": 10300, "rate": 16000, "idle_seconds": 60},
}


class ServerOptions(Options):
    protocol: Protocol = "vosk"
    """vosk-server's WebSocket, with a page for browsers; Kaldi's online2-tcp; or Home Assistant's Wyoming."""
    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen at. For any but this machine's loopback, give a token."""
    port: int | None = Field(None, ge=0, le=65535)
    """By default 2700 for vosk, 5050 for kaldi-tcp and 10300 for wyoming. 0 takes any that is free."""
    token: str | None = Field(None, min_length=1)
    """A secret that clients must send. By default, $SENONE_TOKEN, which other users can't see."""
    allow_anyone: bool = False
    """Let kaldi-tcp or wyoming, whose clients can't send a token, listen at another address than the loopback."""
    allow_origin: tuple[str, ...] = ()
    """A site whose pages may connect, such as https://example.org. It can be given more than once."""
    rate: int | None = Field(None, ge=LOWEST_RATE, le=HIGHEST_RATE)
    """Of audio whose client does not say. By default 8000 for vosk and 16000 for kaldi-tcp."""
    pause: float | None = None
    """The seconds of silence that end an utterance. By default, the model's own."""
    max_streams: int = Field(200, ge=1)
    """More clients at once are refused."""
    idle_seconds: float | None = Field(None, gt=0)
    """A client that neither sends nor reads for so long is dropped. By default 60, or 3 for kaldi-tcp."""
    produce_time: bool = False
    """For kaldi-tcp: begin each line with its start and end."""
    language: str = "en"
    """For wyoming: the model's language, as Home Assistant is told."""

    def completed(self) -> "ServerOptions":
        unset = {name: value for name, value in _DEFAULTS[self.protocol].items() if getattr(self, name) is None}
        return self.but(**unset)
