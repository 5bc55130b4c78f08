"""A download is kept only if it is whole and right, and is then reused."""

import hashlib
import http.server
import threading

import pytest

from fscil.datasets.downloads import Download, fetch
from fscil.errors import FscilError, Outage

CONTENT = b"an archive" * 100
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/missing.zip" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT[:100] if self.path == "/short.zip" else CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FSCIL_CACHE", str(tmp_path))
    return tmp_path / "datasets"


@pytest.mark.parametrize("checksum", [CHECKSUM, None])
@pytest.mark.parametrize("terminal", [False, True])
def test_a_download_is_kept_under_its_own_name_and_prints_no_result(
    site, folder, capfd, monkeypatch, checksum, terminal
):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    path = fetch(Download(f"{site}/set.zip", "sha256", checksum))
    assert list(folder.iterdir()) == [path] and path.name == "set.zip" and path.read_bytes() == CONTENT
    assert capfd.readouterr().out == ""


def test_a_kept_download_is_neither_fetched_nor_hashed_again(site, folder):
    download = Download(f"{site}/set.zip", "sha256", CHECKSUM)
    fetch(download).write_bytes(b"changed")
    assert fetch(download).read_bytes() == b"changed"


@pytest.mark.parametrize(
    ("name", "checksum", "error", "message"),
    [
        ("set.zip", "0" * 64, FscilError, "wrong checksum"),
        ("short.zip", CHECKSUM, FscilError, "cut short"),
        ("short.zip", None, FscilError, "cut short"),
        ("missing.zip", None, Outage, "404.*pass --data"),
    ],
)
def test_a_bad_download_is_refused_and_not_kept(site, folder, name, checksum, error, message):
    with pytest.raises(error, match=message):
        fetch(Download(f"{site}/{name}", "sha256", checksum))
    assert list(folder.iterdir()) == []
