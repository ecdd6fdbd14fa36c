"""`senone serve`, with clients written as each protocol's own are. Every server here listens on the loopback."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Event

import numpy as np
import pytest
import soundfile
from browser import checked_page, chromium
from live import RATE, heard, pieces, requests, server, text_of
from support import refusal, write, write_audio
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import senone as package
from senone.server.access import check_options
from senone.server.engine import Engine
from senone.server.options import MOST_MESSAGE_BYTES, ServerOptions
from senone.server.service import Service

CONFIG, EOF = '{ "config" : { "sample_rate" : 16000 } }', '{"eof" : 1}'


@pytest.fixture(scope="module")
def model(chain_model):
    return package.load(chain_model)


@pytest.fixture(scope="module")
def talk(speech):
    return requests(speech).tobytes()


@pytest.fixture(scope="module")
def segments(model, talk):
    return heard(model.stream(RATE), [talk])


@pytest.fixture(scope="module")
def port(model):
    with server(model.decoder, allow_origin=("https://friend.test",)) as (number, _):
        yield number


def opened(port, path="", **options):
    return connect(f"ws://127.0.0.1:{port}{path}", proxy=None, **options)


def exchange(client, messages):
    return [client.send(message) or json.loads(client.recv(30)) for message in messages]


def said(replies):
    return " ".join(reply["text"] for reply in replies if reply.get("text"))


def closing(client):
    with pytest.raises(ConnectionClosed) as closed:
        client.recv(30)
    return closed.value.rcvd.code, closed.value.rcvd.reason


def get(port, path, **headers):
    (connection := HTTPConnection("127.0.0.1", port, timeout=30)).request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_vosks_client_gets_one_reply_to_each_frame(port, talk, segments):
    with opened(port) as client:
        client.send(CONFIG)
        replies = exchange(client, [b"", *pieces(talk, 6401), '{"reset":true}'])
        assert [(w["word"], w["start"], w["conf"]) for reply in replies for w in reply.get("result", ())] == [
            (word.text, word.start, word.confidence) for segment in segments for word in segment.words
        ]
        assert replies[0] == {"partial": ""} and any(reply.get("partial") for reply in replies)
        client.send(json.dumps({"config": {"words": 0, "max_alternatives": 2, "phrase_list": [segments[0].text]}}))
        best = exchange(client, [talk[: 2 * int(segments[0].words[-1].end * RATE)], EOF])[-1]["alternatives"][0]
        assert (best["text"], list(best), closing(client)[0]) == (segments[0].text, ["confidence", "text"], 1000)


def test_a_wav_file_can_be_sent_as_it_is_without_waiting(port, model, speech):
    blocks = pieces((clip := speech / "test/f3/f3-01.wav").read_bytes(), 8000)
    with opened(port) as client:
        for message in [*blocks, EOF]:
            client.send(message)
        replies = list(map(json.loads, client))
    assert (len(replies), said(replies)) == (len(blocks) + 1, model.transcribe(clip).text)


def test_streams_take_turns_and_share_batches_and_one_fails_alone(model, talk, segments):
    async def run(engine, thread):
        thread.submit((all_have_come := Event()).wait, 30)
        order, audio = [], [talk * 3, talk, talk, b"fLaC" + talk]
        jobs = [asyncio.create_task(engine.feed(model.stream(RATE), data, True)) for data in audio]
        for index, job in enumerate(jobs):
            job.add_done_callback(lambda _, index=index: order.append(index))
        await asyncio.sleep(0)
        all_have_come.set()
        outcomes = await asyncio.gather(*jobs, return_exceptions=True)
        assert order == [3, 1, 2, 0]
        return outcomes

    with ThreadPoolExecutor(1) as thread:
        _, one, other, broken = asyncio.run(run(engine := Engine(thread), thread))
    assert one.segments == other.segments == segments and "FLAC" in str(broken)
    assert engine.steps > 1.5 * engine.batches


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("hello", "must be JSON"),
        ("[" * 5000, "must be JSON"),
        ('{"config": 1}', "must be an object"),
        ('{"config": {"model": "other"}}', "can't choose the model"),
        ('{"config": {"sample_rate": 3}}', "whole number of Hz"),
        ('{"config": {"max_alternatives": 1000}}', "100"),
        ('{"config": {"phrase_list": "yes no"}}', "list of strings"),
        (json.dumps({"config": {"phrase_list": ["call"] * 10_000}}), "the limit is"),
    ],
    ids=range(8),
)
def test_bad_messages_get_a_reason(port, message, reason):
    with opened(port) as client:
        assert reason in exchange(client, [message])[0]["error"]
        assert closing(client)[0] == 1008


def test_limits(model, talk, segments):
    with server(model.decoder, max_streams=1, idle_seconds=1, rate=RATE) as (port, _):
        with opened(port) as first:
            replies = exchange(first, [talk])
            with opened(port) as second:
                assert "limit of 1 streams" in second.recv(30) and closing(second)[0] == 1013
            assert get(port, "/health") == (200, "ok\n")
            assert said([*replies, json.loads(first.recv(30))]) == text_of(segments)
            assert closing(first) == (1001, "nothing came for 1 s")
        counts = dict(re.findall(r"^senone_(\w+) (\S+)", get(port, "/metrics")[1], re.MULTILINE))
        assert [counts[f"{name}_total"] for name in ("streams", "refusals", "utterances")] == ["1", "1", "3"]
        assert float(counts["audio_seconds_total"]) == pytest.approx(len(talk) / 2 / RATE, abs=0.01)
        with opened(port) as client, pytest.raises(ConnectionClosed, match="1009"):
            exchange(client, [bytes(MOST_MESSAGE_BYTES + 1)])


def test_other_sites_are_refused(port):
    for origin in (f"http://127.0.0.1:{port}", "https://friend.test"):
        with opened(port, origin=origin) as client:
            assert exchange(client, [EOF]) == [{"text": ""}]
    for origin in ("https://other.test", "null", "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus, match="403"), opened(port, origin=origin):
            pass
    assert get(port, "/", Host=f"localhost:{port}")[0] == 200
    assert get(port, "/", Host="rebound.test", Origin="http://rebound.test")[0] == 403
    assert get(port, "/../page.html")[0] == 404


def test_a_token_is_needed_where_there_is_one(model):
    with server(model.decoder, token="s3cret é") as (port, _):
        with opened(port, "/?token=s3cret%20%C3%A9") as client:
            assert exchange(client, [EOF]) == [{"text": ""}]
        for path in ("/", "/?token=s3cret", "/health"):
            with pytest.raises(InvalidStatus, match="401"), opened(port, path):
                pass
        assert [get(port, path, Host="named.test")[0] for path in ("/", "/health", "/metrics")] == [200, 200, 401]
    with server(model.decoder, token="s3cret") as (port, _):
        assert [get(port, "/metrics", Authorization=f"Bearer {t}")[0] for t in ("s3cret", "other")] == [200, 401]


def test_a_token_in_base64_needs_no_escapes_and_a_page_can_keep_it_out_of_the_path(model):
    with server(model.decoder, token="a+b/c=") as (port, _):
        assert get(port, "/metrics?token=a+b/c=")[0] == 200
        with opened(port, subprotocols=["senone", "token.a%2Bb%2Fc%3D"]) as client:
            assert (client.subprotocol, exchange(client, [EOF])) == ("senone", [{"text": ""}])
        with pytest.raises(InvalidStatus, match="401"), opened(port, subprotocols=["senone", "token.a"]):
            pass


def test_a_list_of_phrases_soon_gives_the_gil_to_other_streams(model):
    service, usual, during = Service(model.decoder, "test", ServerOptions(), None), sys.getswitchinterval(), []
    asyncio.run(service.aside(lambda: during.append(sys.getswitchinterval())))
    assert (during[0] < usual / 10, sys.getswitchinterval()) == (True, pytest.approx(usual, rel=0.01))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--host 0.0.0.0", "needs a token"),
        ("--host :: --allow-anyone", "only for --protocol kaldi-tcp or wyoming"),
        ("--host 0.0.0.0 --protocol wyoming", "needs --allow-anyone"),
        ("--protocol kaldi-tcp --token x", "would protect nothing"),
    ],
)
def test_listening_elsewhere_is_refused_before_the_model_is_read(capsys, options, message):
    assert message in refusal(capsys, "serve", "--model", "absent", *options.split())
    check_options(ServerOptions(host="0.0.0.0", token="x"))


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_the_command_flushes_results_when_it_is_stopped(chain_model, talk, segments, tmp_path):
    command = [sys.executable, "-m", "senone", "serve", "--model", chain_model, "--port", "0", "--rate", str(RATE)]
    command += ["--add-words", write(tmp_path / "words", "Zebedee\n"), "--lang", chain_model / "lang"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            with opened(re.search(r"ws://127.0.0.1:(\d+)", process.stderr.readline())[1]) as client:
                replies = exchange(client, [talk])
                process.send_signal(signal.SIGTERM)
                assert said([*replies, json.loads(client.recv(30))]) == text_of(segments)
                assert closing(client) == (1001, "the server is shutting down")
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def over_tcp(port, data, end=lambda client: client.shutdown(socket.SHUT_WR)):
    with socket.create_connection(("127.0.0.1", port), 30) as client:
        client.sendall(data)
        end(client)
        return client.makefile("rb").read().decode()


def final_lines(output):
    return [line.rpartition("\r")[2] for line in output.split("\n")[:-1]]


def test_kaldis_protocol_with_many_clients(model, talk, segments):
    with server(model.decoder, protocol="kaldi-tcp") as (port, _), ThreadPoolExecutor(6) as clients:
        for output in clients.map(over_tcp, [port] * 6, [talk] * 6):
            assert final_lines(output) == [f"{segment.text} " for segment in segments] and " \r" in output
        assert over_tcp(port, b"") == "\n"
        assert over_tcp(port, b"OggS" + talk).startswith("error: a stream takes WAV")
        assert [get(port, "/health")[0], get(port, "/", Origin="https://other.test")[0]] == [200, 403]


def test_kaldis_protocol_ends_when_the_audio_or_the_server_stops(model, talk, segments):
    lines = [f"{segment.start:.2f} {segment.end:.2f} {segment.text} " for segment in segments]
    with server(model.decoder, protocol="kaldi-tcp", produce_time=True, idle_seconds=0.5) as (port, _):
        assert final_lines(over_tcp(port, talk, lambda client: None)) == lines
    with server(model.decoder, protocol="kaldi-tcp", produce_time=True, idle_seconds=60) as (port, stop):
        short = talk[: 2 * int(segments[0].words[-1].end * RATE)]
        (line,) = final_lines(over_tcp(port, short, lambda client: (client.recv(1, socket.MSG_PEEK), stop())))
        assert line.endswith(f" {segments[0].text} ")


def test_wyoming(model, talk, segments):
    pytest.importorskip("wyoming", reason="needs the wyoming package")
    from wyoming.asr import Transcribe, Transcript
    from wyoming.audio import AudioChunk, AudioStart, AudioStop
    from wyoming.client import AsyncTcpClient
    from wyoming.info import Describe, Info

    async def ask(port):
        async with AsyncTcpClient("127.0.0.1", port) as client:
            await client.write_event(Describe().event())
            assert Info.from_event(await client.read_event()).asr[0].models[0].languages == ["en-GB"]
            stereo = np.frombuffer(talk, "i2").repeat(2).tobytes()
            for audio, channels, text in ((talk, 1, text_of(segments)), (b"", 1, ""), (stereo, 2, text_of(segments))):
                chunks = (AudioChunk(RATE, 2, channels, block) for block in pieces(audio, 4096))
                for message in (Transcribe(language="en"), AudioStart(RATE, 2, channels), *chunks, AudioStop()):
                    await client.write_event(message.event())
                assert Transcript.from_event(await client.read_event()).text == text

    with server(model.decoder, protocol="wyoming", language="en-GB") as (port, _):
        asyncio.run(asyncio.wait_for(ask(port), 60))
        assert "larger than the limit" in over_tcp(port, b'{"type": "audio-chunk", "payload_length": 999999999}\n')
        for junk in (b"nonsense\n", b"[1, 2]\n", b'{"data": {}}\n'):
            assert "expected a Wyoming event" in over_tcp(port, junk)


def test_the_page(model, talk, segments, tmp_path):
    samples = np.frombuffer(talk, "i2")
    wav = write_audio(tmp_path / "talk.wav", samples)
    short = write_audio(tmp_path / "short.wav", soundfile.read(wav, int(segments[0].end * RATE))[0])
    fake = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with (
        server(model.decoder, token="s3cret") as (port, _),
        chromium(*fake, f"--use-file-for-fake-audio-capture={short}") as browser,
        checked_page(browser) as page,
    ):
        addresses = []
        for kind in ("request", "websocket"):
            page.on(kind, lambda sent: addresses.append(sent.url))
        page.goto(f"http://127.0.0.1:{port}")
        page.click("#listen")
        page.fill("#token", "s3cret")
        page.click("#listen:text('microphone')")
        page.wait_for_selector(f"#finals :text('{segments[0].words[-1].text}')")
        page.click("#listen:text('Stop')")
        page.wait_for_selector("text=Done.")

        dropped = (
            "bytes => { const d = new DataTransfer(); d.items.add(new File([Uint8Array.from(bytes)], 'a')); return d }"
        )
        page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(dropped, list(short.read_bytes()))})
        page.wait_for_selector("#listen:text('microphone')")
        assert page.inner_text("#finals p > span").strip() == segments[0].text
        page.set_input_files("#file", wav)
        page.wait_for_selector("#finals p:nth-child(3)")
        assert list(map(str.strip, page.locator("#finals p > span").all_inner_texts())) == [s.text for s in segments]
        page.wait_for_selector("text=Done.")
        page.set_input_files("#file", write(tmp_path / "<img src=x>.wav", "not audio"))
        page.wait_for_selector("text=<img src=x>.wav is not audio")
        assert f"ws://127.0.0.1:{port}/" in addresses and not any("s3cret" in address for address in addresses)
