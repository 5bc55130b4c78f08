"""What one `fscil serve` answers on each route, and what it does to the cache."""

import http.client
import json
import os
import shutil
from typing import NamedTuple

import pytest

from tests.support.commands import Program, fscil, wait_for
from tests.support.images import files, write
from tests.support.services import free_port
from tests.support.streams import BASE, drop

pytestmark = pytest.mark.stack

IMAGE = files(["red"], 1, start=99)["red/99.png"]
TOKEN = {"Authorization": "Bearer secret"}
LIMIT = 10_000


class Server(NamedTuple):
    port: int
    store: object
    cache: object

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def ask(self, route, body=None, headers=TOKEN):
        connection = self.connect()
        connection.request(*route.split(), body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.fixture(scope="module")
def server(_based, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("serve"), free_port()
    store = shutil.copytree(_based, folder / "store")
    cache = write(folder / "cache", {"pixels/before-start": b"x", "pixels/folder/file": b"x"})
    os.utime(cache / "pixels/folder", (0, 0))  # each trim reaches this folder last, and fails on it
    settings = {"FSCIL_TOKEN": "secret", "FSCIL_CACHE": str(cache), "FSCIL_CACHE_GB": "0"}
    options = ("--store", store, "--port", port, "--max-megabytes", LIMIT / 1e6)
    with Program("fscil", "serve", *options, env=settings) as program:
        program.says("Serving")
        yield Server(port, store, cache)


def test_answers(server):
    status, health = server.ask("GET /health", headers={})
    assert status == 200 and list(health) == ["version"]
    status, model = server.ask("GET /model")
    assert status == 200 and model["version"] == health["version"] and set(model["classes"]) >= set(BASE)
    status, answer = server.ask("POST /predict", IMAGE)
    assert status == 200 and set(answer) == {"label", "confidence", "unknown", "top", "version"}
    assert answer["label"] == "red" and len(answer["top"]) == 1
    assert len(server.ask("POST /predict?top_k=2", IMAGE)[1]["top"]) == 2
    assert len(server.ask("POST /predict?top_k=999999", IMAGE)[1]["top"]) == len(model["classes"])


@pytest.mark.parametrize("content_type", ["application/json", "application/x-www-form-urlencoded", "image/png"])
def test_the_body_is_the_image_whatever_its_declared_type(server, content_type):
    assert server.ask("POST /predict", IMAGE, TOKEN | {"Content-Type": content_type})[0] == 200


UNKNOWN_ROUTES = [
    *("GET /", "GET /docs", "GET /redoc", "GET /openapi.json"),
    *("GET /predict", "POST /predict/", "POST /health", "DELETE /model"),
]
REFUSALS = [
    *((f"POST /predict?top_k={k}", IMAGE, TOKEN, 400, "top_k must") for k in ("0", "-1", "1.5", "x", "", "1000000")),
    *((route, None, TOKEN, 404, "The routes are") for route in UNKNOWN_ROUTES),
    *((route, None, {}, 401, "Bearer TOKEN") for route in ("GET /model", "POST /predict?top_k=0", *UNKNOWN_ROUTES)),
    ("POST /predict", IMAGE, {"Authorization": "Bearer guess"}, 401, "Bearer TOKEN"),
    ("POST /predict", IMAGE, {"Authorization": "Bearer sécret"}, 401, "Bearer TOKEN"),
    ("POST /predict", bytes(LIMIT + 1), TOKEN, 413, "limit of 10,000 bytes"),
    ("POST /predict", IMAGE, TOKEN | {"Content-Type": "multipart/form-data; boundary=x"}, 415, "--data-binary"),
    ("POST /predict", bytes(LIMIT), TOKEN, 422, "The image is not a readable"),
    ("POST /predict", b"", TOKEN, 422, "The image is empty."),
]


def test_each_refusal_has_its_status_and_an_error_message(server):
    for route, body, headers, expected, message in REFUSALS:
        status, answer = server.ask(route, body, headers)
        assert (status, list(answer)) == (expected, ["error"]) and message in answer["error"], route


@pytest.mark.parametrize(("headers", "sent", "status"), [({}, 1, 401), (TOKEN, LIMIT + 1, 413)])
def test_a_refusal_does_not_wait_for_the_rest_of_the_body(server, headers, sent, status):
    connection = server.connect()
    connection.request("POST", "/predict", bytes(sent), headers | {"Content-Length": str(100 * LIMIT)})
    assert connection.getresponse().status == status
    connection.close()


def test_the_cache_is_trimmed_after_each_load_and_a_failure_to_trim_is_survived(server):
    assert not (server.cache / "pixels/before-start").exists()
    write(server.cache, {"pixels/before-promotion": b"x"})
    drop(server.store, "one", files(["cyan"]))
    fscil("learn", "--local", "--store", server.store)
    wait_for(lambda: server.ask("POST /predict", IMAGE)[1]["version"] == 2, 30)
    wait_for(lambda: not (server.cache / "pixels/before-promotion").exists(), 10)
