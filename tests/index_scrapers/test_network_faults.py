"""A look-up that fails is retried or reported. It never becomes another answer."""

import gzip
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate

import pytest

from gpupip.index_scrapers import network
from tests.index_scrapers import scenes
from tests.index_scrapers.scenes import H100, NEW, OLD, SIGN_IN, assert_no_answer
from tests.support.indexes import Index
from tests.support.servers import DROP, STALL, TRUNCATE, Response, Server, closed_url
from tests.support.wheels import wheel

PAGE, WHEEL = r"/simple/torch/$", rf"torch-{NEW}.*\.whl$"
FAULTS = {"drop": DROP, "truncation": TRUNCATE, "stall": STALL, "429": 429, "500": 500, "503": 503}
every_fault = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
every_step = pytest.mark.parametrize("step", ["page", "tail", "range"])


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, which are noted instead of taken."""
    taken = []

    class Clock:
        monotonic, time, sleep = time.monotonic, time.time, taken.append

    monkeypatch.setattr(network, "time", Clock)
    return taken


@pytest.fixture
def index(index):
    """An older torch and a CPU one lie ready for a resolver that would settle for them."""
    index.add(scenes.torch(), scenes.torch(OLD, padding=0), scenes.runtime())
    index.add(scenes.torch("2.39.0", variant="cpu", padding=0))
    return index


@pytest.fixture
def resolve(gpupip, index):
    return lambda *args: gpupip("resolve", *(args or ["torch"]), *H100, "--json")


def break_step(index, step, fault, times=None):
    if step == "range":
        scenes.fail_in_the_body(index, scenes.torch(), fault, times or 1 << 60)
    else:
        index.fail(PAGE if step == "page" else WHEEL, fault, times=times)


def assert_newest(result):
    torch = result.ok().packages["torch"]
    assert (torch["version"], torch["build"], torch["evidence"]) == (NEW, "cu130", "measured")
    assert result.json["verdict"] == "runs"


@contextmanager
def raw_server(answer):
    """For what http.server cannot send. *answer* gets each connection and its request."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(0.02)
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            with suppress(OSError), listener.accept()[0] as connection:
                answer(connection, connection.recv(65536).decode())

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        stop.set()
        thread.join()
        listener.close()


@every_step
@every_fault
def test_a_passing_fault_is_retried(resolve, index, step, fault):
    break_step(index, step, fault, times=1)
    assert_newest(resolve("torch", *["--timeout", "0.3", "--retries", "50"] * (fault == STALL)))


@every_step
@every_fault
def test_a_lasting_fault_is_reported(resolve, index, step, fault):
    break_step(index, step, fault)
    result = resolve("torch", "--retries", "1", *["--timeout", "0.3"] * (fault == STALL))
    cause = "did not answer within 0.3 s" if fault == STALL else index.origin
    assert_no_answer(result, f"HTTP {fault}" if isinstance(fault, int) else cause)


@every_step
def test_retries_are_bounded_and_back_off(resolve, index, waits, step):
    break_step(index, step, 502)
    assert_no_answer(resolve("torch", "--retries", "3"), "HTTP 502")
    assert sum(request.status == 502 for request in index.log) == 4
    assert waits == [0.125, 0.25, 0.5]


@pytest.mark.parametrize("status", [401, 403, 404, 410])
@pytest.mark.parametrize("step", ["tail", "range"])
def test_a_listed_file_that_is_refused_is_not_skipped(resolve, index, waits, step, status):
    break_step(index, step, status)
    assert_no_answer(resolve(), f"HTTP {status}")
    assert waits == []


@every_step
def test_retry_after_is_obeyed(resolve, index, waits, step):
    break_step(index, step, Response(429, headers={"Retry-After": "7"}), times=2)
    assert_newest(resolve())
    assert waits == [7, 7]


def test_retry_after_as_a_date(resolve, index, waits):
    later = formatdate(time.time() + 55, usegmt=True)
    index.fail(PAGE, Response(503, headers={"Retry-After": later}), times=1)
    assert_newest(resolve())
    assert 1 < waits[0] <= 55


@pytest.mark.parametrize("header", ["soon", "-5", "", "1 Jan 99999999999 00:00:00 GMT"])
def test_a_senseless_retry_after_is_ignored(resolve, index, waits, header):
    index.fail(PAGE, Response(503, headers={"Retry-After": header}), times=1)
    assert_newest(resolve())
    assert waits == [0.125]


@pytest.mark.parametrize("seconds", ["61", "9" * 5000], ids=["long", "endless"])
def test_a_long_retry_after_is_not_waited_for(resolve, index, waits, seconds):
    index.fail(PAGE, Response(429, headers={"Retry-After": seconds}))
    assert_no_answer(resolve(), "HTTP 429")
    assert waits == []


@pytest.mark.parametrize("fault", [503, 401, DROP, SIGN_IN], ids=["503", "401", "drop", "sign-in"])
def test_a_failing_extra_index_does_not_leave_the_older_release(resolve, fault):
    with Index(scenes.torch("2.42.0", padding=0)) as extra:
        extra.fail(PAGE, fault)
        assert_no_answer(resolve("torch", "--extra-index-url", extra.url), extra.page_url("torch"))


def test_403_from_an_extra_index_is_absence_with_a_warning(resolve, server):
    server.fail("", 403)
    result = resolve("torch", "--extra-index-url", f"{server.origin}/simple")
    assert_newest(result)
    assert "index-forbidden" in result.codes


def test_403_from_the_only_index_is_not_absence(resolve, index):
    index.fail(PAGE, 403)
    assert_no_answer(resolve(), "HTTP 403", "credentials")


def test_a_closed_port(resolve):
    assert_no_answer(resolve("torch", "-i", closed_url("/simple")), "out of reach")


def test_a_reset_in_the_middle_of_a_page(resolve):
    def reset(connection, _):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n<html>")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with raw_server(reset) as origin:
        assert_no_answer(resolve("torch", "-i", origin), "out of reach")


@pytest.mark.parametrize("cut", ["", "<a href=", "<br/>\n"])
def test_a_page_of_no_stated_length_that_is_cut_short(resolve, index, cut):
    older = f'<html><body><a href="{index.file_url(scenes.torch(OLD, padding=0))}">x</a>'

    def answer(connection, _):
        body = older + cut if cut else ""
        connection.sendall(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{body}".encode())

    with raw_server(answer) as origin:
        assert_no_answer(resolve("torch", "-i", origin), "broke off")


def test_a_whole_page_of_no_stated_length(resolve, index):
    page = f'<html><body><a href="{index.file_url(scenes.torch())}">x</a></body></html>'
    with raw_server(lambda to, _: to.sendall(f"HTTP/1.0 200 OK\r\n\r\n{page}".encode())) as origin:
        index.fail(PAGE, 404)
        assert_newest(resolve("torch", "--extra-index-url", origin))


def test_a_compressed_page_that_is_cut_short(resolve, index):
    page = gzip.compress(f'<a href="{index.file_url(scenes.torch())}">x</a>'.encode())
    index.fail(PAGE, Response(200, page, {"Content-Encoding": "gzip"}), times=1)
    assert_newest(resolve())
    index.fail(PAGE, Response(200, page[:-9], {"Content-Encoding": "gzip"}))
    assert_no_answer(resolve(), "broke off")


@pytest.mark.slow
@pytest.mark.parametrize("what", ["page", "file"])
def test_a_trickle_counts_as_a_stall(gpupip, what):
    def trickle(connection, _):
        span = "206 Partial\r\nContent-Range: bytes 0-59999/60000" if what == "file" else "200 OK"
        connection.sendall(f"HTTP/1.1 {span}\r\nContent-Length: 60000\r\n\r\n".encode())
        for _ in range(60000):
            connection.sendall(b" ")
            time.sleep(0.01)

    with raw_server(trickle) as origin:
        named = ["a", "-i", origin] if what == "page" else [f"{origin}/a-1-py3-none-any.whl"]
        result = gpupip("inspect", *named, "--timeout", "0.15", "--retries", "0", "--json")
    assert_no_answer(result)
    # On a busy machine the server itself may miss the timeout.
    assert "arriving too slowly" in result.stderr or "did not answer" in result.stderr


@every_step
def test_a_sign_in_page_with_200(resolve, index, step):
    break_step(index, step, SIGN_IN)
    assert_no_answer(resolve(), "sign-in page" if step == "page" else "web page in place of")
    index.hooks.clear()
    assert_newest(resolve())  # nothing of it was cached


@pytest.mark.parametrize(
    "fault",
    [SIGN_IN, 404, 403, Response(200, b"Name: app\nVersion: 1.0\n")],
    ids=["sign-in", "404", "403", "wrong hash"],
)
def test_a_bad_metadata_file_gives_way_to_the_wheel(resolve, index, fault):
    index.add(wheel("app", requires=["torch"]))
    index.fail(r"app.*\.metadata$", fault)
    assert_newest(resolve("app"))


def test_metadata_that_is_out_of_reach_does_not_select_an_older_release(resolve, index):
    index.add(wheel("app", "1.0"), wheel("app", "2.0", requires=["torch"]))
    index.fail(r"app-2\.0", 503)
    assert_no_answer(resolve("app"), "HTTP 503")


class TestRedirects:
    @pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
    def test_credentials_stay_with_their_host(self, resolve, index, status):
        index.auth = ("user", "s3cret")
        with Server() as files:
            files.files = index.files
            moved = lambda path: Response(status, headers={"Location": files.origin + path})  # noqa: E731
            index.hooks.append(lambda ask: moved(ask.path) if ask.path.endswith(".whl") else None)
            result = resolve("torch", "-i", index.url.replace("//", "//user:s3cret@", 1))
        assert_newest(result)
        assert files.log and not any(request.headers["Authorization"] for request in files.log)
        assert all(request.headers["Range"] for request in files.log)
        assert "s3cret" not in repr(result)

    def test_each_host_gets_its_own_login_from_netrc(self, resolve, index, tmp_path, monkeypatch):
        (tmp_path / "netrc").write_text("machine localhost login user password s3cret\n")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        with Server() as front:
            front.hooks.append(
                lambda ask: Response(302, headers={"Location": index.origin + ask.path})
            )
            named = front.origin.replace("127.0.0.1", "localhost")
            assert_newest(resolve("torch", "-i", f"{named}/simple"))
        assert all(request.headers["Authorization"] for request in front.log)
        assert not any(request.headers["Authorization"] for request in index.log)

    def test_a_wrong_password_is_neither_printed_nor_cached(self, resolve, index, tmp_path):
        index.auth = ("user", "other")
        options = ("-i", index.url.replace("//", "//user:s3cret@", 1), "--cache-dir", tmp_path)
        result = resolve("torch", *options)
        assert_no_answer(result, "HTTP 401", "credentials")
        index.auth = ("user", "s3cret")
        assert_newest(resolve("torch", *options))
        kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert kept and not any(b"s3cret" in data for data in kept)
        assert "s3cret" not in repr(result)

    def test_a_loop(self, resolve, index):
        index.fail(PAGE, Response(302, headers={"Location": "/simple/torch/"}))
        assert_no_answer(resolve(), "redirects more than 10 times")

    @pytest.mark.parametrize("place", ["file", "http://[broken/", "http://127.0.0.1:port/"])
    def test_to_something_that_is_no_web_address(self, resolve, index, tmp_path, place):
        place = scenes.torch().write(tmp_path).as_uri() if place == "file" else place
        index.fail(WHEEL, Response(302, headers={"Location": place}))
        assert_no_answer(resolve())


class TestThePyTorchIndex:
    @pytest.fixture(autouse=True)
    def filled(self, index, torch_index):
        torch_index.add("cu126", scenes.torch(f"{NEW}+cu126", "sm_60", variant="cu126", padding=0))

    @pytest.mark.parametrize(
        "fault", [503, 403, DROP, SIGN_IN], ids=["503", "403", "drop", "login"]
    )
    def test_an_outage_is_a_warning_beside_a_working_set(self, resolve, torch_index, fault):
        torch_index.fail("", fault)
        result = resolve()
        assert_newest(result)
        warnings = [each for each in result.json["findings"] if each["severity"] == "warning"]
        assert any(torch_index.url in each["message"] for each in warnings), result

    @pytest.mark.parametrize(
        "fault", [503, 403, DROP, SIGN_IN], ids=["503", "403", "drop", "login"]
    )
    def test_an_outage_is_not_a_refusal(self, gpupip, torch_index, fault):
        torch_index.fail("", fault)
        target = ("--gpu", "sm_61", "--driver", "580.95.05", *scenes.PLATFORM)
        result = gpupip("resolve", "torch", *target, "--json")
        assert (result.code, result.json["verdict"]) == (3, "unknown"), result

    def test_a_channel_that_the_user_named_must_answer(self, resolve, torch_index):
        torch_index.fail("", 503)
        assert_no_answer(resolve("torch", "-i", torch_index.channel_url("cu126")), "HTTP 503")
