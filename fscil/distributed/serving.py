"""Serve a stream's newest version over HTTP, with FastAPI on Ray Serve. `docs/predicting.md` lists the routes."""

import asyncio
import hashlib
import hmac
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPMethod
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from ray import serve

from fscil.cache import trim_cache
from fscil.console import log as logger
from fscil.distributed.cluster import Capacity
from fscil.errors import BadInput, FscilError
from fscil.records import Record
from fscil.store.log import Log
from fscil.store.objects import Store

_POLL_SECONDS = 1.0
_MAX_BATCH_SIZE = 32

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Endpoint(Record):
    """What to serve, and to whom. It is sent to the cluster, so it holds the token's hash and never the token."""

    store: str
    stream: str
    max_bytes: int
    token_hash: str | None


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class _Question(NamedTuple):
    """One request's decoded image, with the predictor whose imagery settings decoded it."""

    predictor: Any
    pixels: Any
    top_k: int


class Replica:
    """One copy of the model. A background thread loads each new version of the stream.

    The old version answers until the new one is loaded, and a request ends on the version that it began with.
    """

    def __init__(self, endpoint: Endpoint, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self._log = Log(Store(endpoint.store), endpoint.stream)
        self._load_newest()
        threading.Thread(target=self._follow_log, daemon=True).start()

    async def predict(self, image: bytes, top_k: int) -> dict[str, Any]:
        """Classify one image file. Raises `BadInput` if it cannot be decoded."""
        from fscil.imagery.decoding import decode

        predictor = self.predictor
        pixels = await asyncio.to_thread(decode, image, predictor.model.imagery)
        return await self._answer(_Question(predictor, pixels, top_k))

    @serve.batch(max_batch_size=_MAX_BATCH_SIZE, batch_wait_timeout_s=0.002)
    async def _answer(self, questions: list[_Question]) -> list[dict[str, Any]]:
        """Answer concurrent requests together. Each caller passes one question and gets one answer."""
        # A batch holds questions for two predictors if the version changed while it filled.
        indices_by_predictor = defaultdict(list)
        for index, question in enumerate(questions):
            indices_by_predictor[question.predictor].append(index)

        answers = {}
        for predictor, indices in indices_by_predictor.items():
            pixels = [questions[index].pixels for index in indices]
            largest_top_k = max(questions[index].top_k for index in indices)
            predictions = await asyncio.to_thread(predictor.answer, [""] * len(pixels), pixels, largest_top_k)
            for index, prediction in zip(indices, predictions, strict=True):
                answer = prediction.model_dump(exclude={"path"})
                answers[index] = answer | {"top": answer["top"][: questions[index].top_k]}
        return [answers[index] for index in range(len(questions))]

    def _load_newest(self) -> None:
        """Switch to the newest version. Each load can add blobs to the cache, so trim it afterwards."""
        from fscil.serving.predictor import Predictor

        self.predictor = Predictor(self._log.store, self._log.head())
        try:
            trim_cache()
        except Exception as error:  # the model is in memory, and answers whatever state the cache is in
            logger.warning("Could not trim the cache: %s", error)

    def _follow_log(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                if self._log.has(self.predictor.version + 1):
                    self._load_newest()
            except Exception as error:  # whatever is wrong with the store, the loaded model still answers
                logger.warning("Still serving version %d: %s", self.predictor.version, error)


def _create_app(endpoint: Endpoint, replica: Replica) -> FastAPI:
    """Build the routes of one replica. Every refusal has the body `{"error": message}`."""
    app = FastAPI(openapi_url=None)  # without a schema there are no documentation pages either

    async def check_token(credentials: _Credentials) -> None:
        offered = hash_token(credentials.credentials if credentials else "")
        if endpoint.token_hash and not hmac.compare_digest(offered, endpoint.token_hash):
            raise HTTPException(401, "Send the header Authorization: Bearer TOKEN.")

    needs_token = [Depends(check_token)]

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"version": replica.predictor.version}

    @app.get("/model", dependencies=needs_token)
    async def model() -> dict[str, Any]:
        predictor = replica.predictor
        return {"version": predictor.version, "classes": predictor.model.classes}

    # The body is not a parameter, because FastAPI would read all of it before checking the token or the size.
    @app.post("/predict", dependencies=needs_token)
    async def predict(
        request: Request,
        top_k: Annotated[int, Query(gt=0, lt=1_000_000)] = 1,
        content_type: Annotated[str, Header()] = "",
    ) -> dict[str, Any]:
        if content_type.startswith("multipart/"):
            raise HTTPException(415, "Send the image itself as the body, as curl --data-binary @FILE does.")
        image = await _read_body(request, endpoint.max_bytes)
        try:
            return await replica.predict(image, top_k)
        except BadInput as error:
            raise HTTPException(422, f"The image {error}.") from error

    @app.api_route("/{path:path}", methods=list(HTTPMethod), dependencies=needs_token)
    async def any_other_route() -> None:
        raise HTTPException(404, "The routes are POST /predict, GET /model and GET /health.")

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code)

    @app.exception_handler(RequestValidationError)
    async def refuse_top_k(*_: object) -> JSONResponse:  # no other parameter can be invalid
        return JSONResponse({"error": "top_k must be a positive whole number."}, 400)

    return app


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Read the body as it arrives, and refuse it as soon as it exceeds `max_bytes`."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(413, f"The image is larger than the limit of {max_bytes:,} bytes.")
    return bytes(body)


@contextmanager
def serving(endpoint: Endpoint, host: str, port: int, replicas: int, gpus: float) -> Iterator[None]:
    """Serve on the connected Ray cluster until the block ends. `gpus` is each replica's share of a GPU."""
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    serve.start(http_options={"host": host, "port": port}, proxy_location="HeadOnly", logging_config=quiet)
    capacity = Capacity.now()
    if gpus * replicas > capacity.gpus:
        raise FscilError(f"{replicas} replicas need {gpus * replicas:g} GPUs; the cluster has {capacity.gpus}.")
    threads = capacity.threads(replicas)

    def start_replica() -> FastAPI:
        """Ray Serve calls this once in each replica's process."""
        return _create_app(endpoint, Replica(endpoint, threads))

    deployment = serve.deployment(
        serve.ingress(start_replica)(),
        name="Replica",
        num_replicas=replicas,
        max_ongoing_requests=2 * _MAX_BATCH_SIZE,
        ray_actor_options={"num_cpus": 0, "num_gpus": gpus},
        logging_config=quiet,
    )
    try:
        try:
            serve.run(deployment.bind(), name="fscil", route_prefix="/")
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]  # the last line of the replica's traceback
            raise FscilError(f"The model did not load: {cause}") from error
        yield
    finally:
        with suppress(Exception):
            serve.delete("fscil")
