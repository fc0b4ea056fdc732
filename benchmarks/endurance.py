"""Long runs, overload and tiling. Arguments: `soak`, `overload`, `tiles`. Linux only."""

import asyncio
import gc
import json
import socket
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.common import DATA, OURS, ROOT, YOLOV5N, Row, photograph, record, run, scratch
from yolo_deploy import Detector
from yolo_deploy.core import catalog
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import areas, intersections, iou
from yolo_deploy.core.images import as_bgr
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.metrics import Truth
from yolo_deploy.data.samples import Sample

OVERLOAD_SECONDS = 15
CORNERS = [(at % 8 * 480, at // 8 * 360) for at in range(48)]


def soak(_: Path) -> None:
    process, rows, rng, image = psutil.Process(), [], np.random.default_rng(0), photograph()

    def note(runtime: str, after: str) -> None:
        gc.collect()
        rows.append(
            {
                "Runtime": runtime,
                "After": after,
                "MB": round(process.memory_info().rss / 1e6),
                "Threads": process.num_threads(),
                "Descriptors": process.num_fds(),
            }
        )

    for runtime in ("native", "onnxruntime", "openvino"):
        with Detector(catalog.DEMO_GRAPH, runtime, size=256) as detector:
            for total, count in ((2000, 2000), (20_000, 18_000)):
                for _sizes in range(count // 20):
                    frames = [
                        image[:height, :width]
                        for height, width in rng.integers(32, (720, 1280), (20, 2))
                    ]
                    detector.batch(frames[2:]), detector(frames[0]), detector(frames[1])
                note(runtime, f"{total:,} frames of varying size")
        for cycle in range(1, 201):
            with Detector(catalog.DEMO_GRAPH, runtime) as detector:
                detector.batch([image] * 2)
            if cycle in (20, 200):
                note(runtime, f"{cycle} open-close cycles")
    record("soak", rows)


async def post(port: int, body: bytes) -> tuple[int, bytes, float]:
    began = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
        % (len(body), body)
    )
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    content = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
    writer.close()
    return int(head.split()[1]), content, time.perf_counter() - began


async def load(
    port: int, server: psutil.Process, bodies: list[bytes], answers: list[object]
) -> list[Row]:
    began = time.perf_counter()
    for _ in range(8):
        await asyncio.gather(*(post(port, body) for body in bodies * 2))
    capacity, rows = 16 * len(bodies) / (time.perf_counter() - began), []
    for factor in (0.5, 10):
        requests, peak, began = [], 0, time.perf_counter()
        for at in range(int(factor * capacity * OVERLOAD_SECONDS)):
            await asyncio.sleep(max(0, began + at / (factor * capacity) - time.perf_counter()))
            requests.append(asyncio.create_task(post(port, bodies[at % len(bodies)])))
            peak = max(peak, server.memory_info().rss) if at % 20 == 0 else peak
        offered = len(requests) / (time.perf_counter() - began)
        replies = await asyncio.gather(*requests)
        good = [(at, reply) for at, reply in enumerate(replies) if reply[0] == 200]
        rows.append(
            {
                "Offered, times capacity": round(offered / capacity, 1),
                "Offered per second": round(offered),
            }
            | {
                "Answered per second": round(len(good) / (time.perf_counter() - began), 1),
                "Statuses": ", ".join(
                    f"{n} of {s}" for s, n in Counter(r[0] for r in replies).items()
                ),
            }
            | {
                "Wrong": sum(
                    json.loads(reply[1])["detections"] != answers[at % len(bodies)]
                    for at, reply in good
                )
            }
            | {
                "p99 ms": round(1000 * float(np.percentile([reply[2] for _, reply in good], 99))),
                "Peak MB": round(peak / 1e6),
            }
        )
    return rows


def overload(folder: Path) -> None:
    run(*OURS, "export", YOLOV5N, "--out", model := folder / "yolov5n.onnx")
    bodies = [path.read_bytes() for path in sorted((DATA / "coco-val" / "images").iterdir())[:8]]
    with Detector(model, "native") as detector, socket.socket() as probe:
        answers: list[object] = [found.to_dicts() for found in detector.batch(bodies)]
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        str(ROOT / "runtimes" / "http_service.py"),
        str(model),
        "--port",
        str(port),
        "--runtime",
        "native",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr or () if "running on" in line)
            record("overload", asyncio.run(load(port, psutil.Process(server.pid), bodies, answers)))
        finally:
            server.kill()


def mosaic_of(samples: list[Sample]) -> tuple[Array, Truth]:
    """8 by 6 pictures, each 480x360, so that tile edges fall anywhere."""
    mosaic, boxes = np.empty((2160, 3840, 3), np.uint8), []
    for sample, (left, top) in zip(samples, CORNERS, strict=True):
        mosaic[top : top + 360, left : left + 480] = cv2.resize(as_bgr(sample.path), (480, 360))
        boxes.append(
            sample.boxes_xyxy * np.tile(np.divide((480, 360), sample.size_wh), 2) + (left, top) * 2
        )
    kept = ~np.concatenate([sample.ignored for sample in samples])
    class_ids = np.concatenate([sample.class_ids for sample in samples])
    return mosaic, Truth(np.concatenate(boxes)[kept], class_ids[kept], ~kept[kept])


def tiles(_: Path) -> None:
    samples = open_dataset(DATA / "coco-val").everything()
    whole = Detector(YOLOV5N)
    tiled = Detector(YOLOV5N, tile=True, max_det=3000)
    single = Detector(YOLOV5N, size=480)
    regions = np.array(
        [views[0].region_xyxy for views in tiled.pipeline.viewer((3840, 2160))[1:]], float
    )
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for first in range(0, 240, 48):
        mosaic, truth = mosaic_of(samples[first : first + 48])
        shares = intersections(truth.xyxy, regions) / areas(truth.xyxy)[:, None]
        on_seam = ((shares > 0.05) & (shares < 0.95)).any(1)
        parts = single.batch(mosaic[top : top + 360, left : left + 480] for left, top in CORNERS)
        results = {
            title: (found.xyxy, found.class_ids)
            for title, found in (("whole", whole(mosaic)), ("--tile", tiled(mosaic)))
        }
        results["each picture alone, so no seams"] = (
            np.concatenate(
                [part.xyxy + corner * 2 for part, corner in zip(parts, CORNERS, strict=True)]
            ),
            np.concatenate([part.class_ids for part in parts]),
        )
        for title, (boxes, class_ids) in results.items():
            overlaps = iou(truth.xyxy, boxes.astype(float)) * (
                truth.class_ids[:, None] == class_ids
            )
            # A detection belongs to the object that it overlaps most, even as a mere piece of it.
            claims = np.bincount(overlaps.argmax(0)[overlaps.max(0) > 0.2], minlength=len(overlaps))
            for place, mask in (("on", on_seam), ("off", ~on_seam)):
                tallies[title].update(
                    {place: int(mask.sum()), f"{place} doubled": int((claims[mask] > 1).sum())}
                )
            tallies[title]["found"] += int((overlaps.max(1, initial=0) > 0.5).sum())
    rows = [
        {"Five 4K mosaics": title, "Recall": round(t["found"] / (t["on"] + t["off"]), 3)}
        | {
            "Doubled, on a seam": f"{t['on doubled']} of {t['on']}",
            "Doubled, elsewhere": f"{t['off doubled']} of {t['off']}",
        }
        for title, t in tallies.items()
    ]
    record("tiles", rows)


if __name__ == "__main__":
    tasks = {"soak": soak, "overload": overload, "tiles": tiles}
    for task in sys.argv[1:] or tasks:
        with scratch() as place_for_files:
            tasks[task](place_for_files)
