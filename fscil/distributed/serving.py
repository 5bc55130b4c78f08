"""A stream's newest version over HTTP, on Ray Serve."""

import asyncio
import hashlib
import hmac
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from fscil.console import log as logger
from fscil.distributed.cluster import Capacity
from fscil.errors import BadInput, FscilError
from fscil.records import Record
from fscil.store.log import Log
from fscil.store.objects import Store

_POLL_SECONDS = 1.0
_BATCH = 32


class Endpoint(Record):
    """The cluster gets the token's hash, never the token."""

    store: str
    stream: str
    max_bytes: int
    token_hash: str | None


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Replica:
    """A request keeps the model it began with, and a new version replaces the old only once it is loaded."""

    def __init__(self, endpoint: Endpoint, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self._endpoint, self._log = endpoint, Log(Store(endpoint.store), endpoint.stream)
        self._predictor = self._load()
        threading.Thread(target=self._follow, daemon=True).start()

    async def __call__(self, request: Request) -> JSONResponse:
        route, predictor = (request.method, request.url.path), self._predictor
        if route == ("GET", "/health"):
            return JSONResponse({"version": predictor.version})
        offered = hash_token(request.headers.get("authorization", "").removeprefix("Bearer "))
        if self._endpoint.token_hash and not hmac.compare_digest(offered, self._endpoint.token_hash):
            return _refusal(401, "Send the header Authorization: Bearer TOKEN.")
        if route == ("GET", "/model"):
            return JSONResponse({"version": predictor.version, "classes": predictor.model.classes})
        if route != ("POST", "/predict"):
            return _refusal(404, "The routes are POST /predict, GET /model and GET /health.")
        return await self._predict(request, predictor)

    async def _predict(self, request: Request, predictor: Any) -> JSONResponse:
        from fscil.imagery.decoding import decode

        top_k = request.query_params.get("top_k", "1")
        if not (top_k.isdecimal() and len(top_k) < 7 and int(top_k)):
            return _refusal(400, "top_k must be a positive whole number.")
        if request.headers.get("content-type", "").startswith("multipart/"):
            return _refusal(415, "Send the image itself as the body, as curl --data-binary @FILE does.")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._endpoint.max_bytes:
                return _refusal(413, f"The image is larger than the limit of {self._endpoint.max_bytes:,} bytes.")
        try:
            pixels = await asyncio.to_thread(decode, bytes(body), predictor.model.imagery)
        except BadInput as error:
            return _refusal(422, f"The image {error}.")
        return JSONResponse(await self._answer((predictor, pixels, int(top_k))))

    @serve.batch(max_batch_size=_BATCH, batch_wait_timeout_s=0.002)
    async def _answer(self, requests: list[tuple[Any, Any, int]]) -> list[dict[str, Any]]:
        answers: dict[int, dict[str, Any]] = {}
        for predictor in {request[0] for request in requests}:
            own = {index: request for index, request in enumerate(requests) if request[0] is predictor}
            pixels, top_k = [request[1] for request in own.values()], max(request[2] for request in own.values())
            predictions = await asyncio.to_thread(predictor.answer, [""] * len(own), pixels, top_k)
            for (index, request), prediction in zip(own.items(), predictions, strict=True):
                answers[index] = prediction.model_dump(exclude={"path": True, "top": set(range(request[2], top_k))})
        return [answers[index] for index in range(len(requests))]

    def _load(self) -> Any:
        from fscil.serving.predictor import Predictor

        return Predictor(self._log.store, self._log.head())

    def _follow(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                if self._log.has(self._predictor.version + 1):
                    self._predictor = self._load()
            except Exception as error:  # whatever is wrong with the store, the loaded model still answers
                logger.warning("Still serving version %d: %s", self._predictor.version, error)


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)


@contextmanager
def serving(endpoint: Endpoint, host: str, port: int, replicas: int, gpus: float) -> Iterator[None]:
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    serve.start(http_options={"host": host, "port": port}, proxy_location="HeadOnly", logging_config=quiet)
    capacity = Capacity.now()
    if gpus * replicas > capacity.gpus:
        raise FscilError(f"{replicas} replicas need {gpus * replicas:g} GPUs; the cluster has {capacity.gpus}.")
    deployment = serve.deployment(
        Replica,
        num_replicas=replicas,
        max_ongoing_requests=2 * _BATCH,
        ray_actor_options={"num_cpus": 0, "num_gpus": gpus},
        logging_config=quiet,
    )
    try:
        try:
            serve.run(deployment.bind(endpoint, capacity.threads(replicas)), name="fscil", route_prefix="/")
        except RuntimeError as error:
            raise FscilError(f"The model did not load: {str(error).strip().splitlines()[-1]}") from error
        yield
    finally:
        with suppress(Exception):
            serve.delete("fscil")
