"""An HTTP detection service. Needs the [serve] extra.

    python runtimes/http_service.py best.onnx
    curl --data-binary @picture.jpg http://127.0.0.1:8000/detect

It has no authentication, and so listens on loopback unless told otherwise.
"""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from yolo_deploy import Detections, Detector, InputError, YoloDeployError, decode_picture


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 16 * 1024**2
    pixels: int = 40_000_000
    queue: int = 32
    """Requests being read, waiting or running. More get 503 before their body is read."""
    upload_seconds: float = 10.0


class Work(NamedTuple):
    body: bytearray
    answer: asyncio.Future[Detections]


class Batcher:
    """A free worker takes whatever is waiting, so batches grow with the load and never wait."""

    def __init__(self, detector: Detector, pixels: int, sizes: prometheus.Histogram) -> None:
        self.waiting: asyncio.Queue[Work] = asyncio.Queue()
        self._detector, self._pixels, self._sizes, self._busy = detector, pixels, sizes, 0

    async def work(self, threads: ThreadPoolExecutor) -> None:
        while True:
            batch = [await self.waiting.get()]
            while len(batch) < self._detector.batch_size and not self.waiting.empty():
                batch.append(self.waiting.get_nowait())
            self._sizes.observe(len(batch))
            crowded, self._busy = self._busy > 0 or not self.waiting.empty(), self._busy + 1
            outcomes: Sequence[Detections | Exception]
            try:
                outcomes = await asyncio.wrap_future(threads.submit(self._detect, batch, crowded))
            except Exception as error:
                outcomes = [error] * len(batch)
            self._busy -= 1
            for item, outcome in zip(batch, outcomes, strict=True):
                if item.answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    item.answer.set_exception(outcome)
                else:
                    item.answer.set_result(outcome)

    def _detect(self, batch: list[Work], crowded: bool) -> list[Detections | Exception]:
        """One bad picture fails its own request and no other."""
        images, refusals = [], {}
        for at, item in enumerate(batch):
            try:
                images.append(decode_picture(item.body, "the body", self._pixels))
            except InputError as error:
                refusals[at] = HTTPException(422, str(error))
        found = iter(self._detector.submit(images, crowded).result())
        return [refusals[at] if at in refusals else next(found) for at in range(len(batch))]


async def read_body(request: Request, limits: Limits) -> bytearray:
    too_large = HTTPException(413, f"the body is over the limit of {limits.body_bytes:,} bytes")
    if int(request.headers.get("content-length", 0)) > limits.body_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.body_bytes:
            raise too_large
    return body


def create_app(detector: Detector, limits: Limits) -> FastAPI:
    registry, admitted = prometheus.CollectorRegistry(), 0
    prometheus.ProcessCollector(registry=registry)
    answers = prometheus.Counter(
        "detect_requests", "Requests, by status", ["status"], registry=registry
    )
    seconds = prometheus.Histogram("detect_seconds", "Time to a good answer", registry=registry)
    sizes = prometheus.Histogram(
        "detect_batch_size", "Pictures in a batch", registry=registry, buckets=(1, 2, 4, 8, 16, 32)
    )
    prometheus.Gauge("detect_queue", "Admitted requests", registry=registry).set_function(
        lambda: admitted
    )
    batcher = Batcher(detector, limits.pixels, sizes)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        detector.warmup()
        with ThreadPoolExecutor(detector.workers) as threads:
            workers = [asyncio.create_task(batcher.work(threads)) for _ in range(detector.workers)]
            yield
            for worker in workers:
                worker.cancel()

    app = FastAPI(title="yolo-deploy", lifespan=lifespan, docs_url=None, redoc_url=None)

    async def answer(request: Request) -> Detections:
        nonlocal admitted
        if admitted >= limits.queue:
            raise HTTPException(503, "the queue is full", {"Retry-After": "1"})
        admitted += 1
        try:
            body = await asyncio.wait_for(read_body(request, limits), limits.upload_seconds)
            work = Work(body, asyncio.get_running_loop().create_future())
            batcher.waiting.put_nowait(work)
            return await work.answer
        except (asyncio.TimeoutError, ClientDisconnect):
            raise HTTPException(
                408, f"the body did not arrive within {limits.upload_seconds:g} s"
            ) from None
        finally:
            admitted -= 1

    @app.post("/detect")
    async def detect(request: Request) -> Response:
        began, status = time.perf_counter(), 500
        try:
            found, status = await answer(request), 200
        except HTTPException as refusal:
            status = refusal.status_code
            # Answered here, so that no traceback keeps the body alive.
            return JSONResponse({"detail": refusal.detail}, status, refusal.headers)
        finally:
            answers.labels(status).inc()
        seconds.observe(time.perf_counter() - began)
        return JSONResponse(
            {"width": found.width, "height": found.height, "detections": found.to_dicts()}
        )

    @app.get("/health")
    async def health() -> dict[str, object]:
        return {
            "status": "ok",
            "runtime": detector.runtime,
            "device": detector.device,
            "queue": admitted,
        }

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(
            prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    return app


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--runtime", default="auto")
    parser.add_argument("--max-bytes", type=int, default=Limits.body_bytes)
    parser.add_argument("--max-pixels", type=int, default=Limits.pixels)
    parser.add_argument("--max-queue", type=int, default=Limits.queue)
    arguments = parser.parse_args()
    limits = Limits(arguments.max_bytes, arguments.max_pixels, arguments.max_queue)
    try:
        with Detector(arguments.model, arguments.runtime) as detector:
            app = create_app(detector, limits)
            uvicorn.run(
                app,
                host=arguments.host,
                port=arguments.port,
                access_log=False,
                limit_concurrency=2048,
            )
    except YoloDeployError as error:
        parser.exit(error.exit_status, f"error: {error}\n")


if __name__ == "__main__":
    main()
