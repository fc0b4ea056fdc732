"""Runs the peers, in their own environment. It imports nothing of ours.

`serve KIND MODEL FRAME SIZE` times a burst of whole calls for each line that it reads.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLOv5_AUTOINSTALL="false")
os.environ.update(ORT_DISABLE_TELEMETRY="1", TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import cv2
import numpy as np

np.trapz = np.trapezoid  # type: ignore[attr-defined]  # Upstream's scorer predates NumPy 2.
Call = Callable[[Any], int]
"""From a BGR frame to the number of detections."""
PACKAGES = "yolov5 ultralytics torch onnxruntime openvino opencv-python ncnn"


def upstream(module: str) -> Any:
    """Its checks for updates and fonts would go to the network."""
    general = import_module("yolov5.utils.general")
    for check in ("check_requirements", "check_git_status", "check_font"):
        setattr(general, check, lambda *_, **__: None)
    return import_module(f"yolov5.{module}")


def prepare(name: str, weights: str, folder: str) -> None:
    """Upstream's checkpoint of a model (from our seeded tensors, if need be) and its exports."""
    torch, checkpoint = import_module("torch"), Path(folder, f"{name}.pt")
    if weights.endswith(".pt"):
        shutil.copyfile(weights, checkpoint)
    else:
        models = upstream("models.yolo")
        model = models.Model(str(Path(models.__file__).with_name(f"{name}.yaml")))
        missing = model.load_state_dict(
            {k: torch.from_numpy(v) for k, v in np.load(weights).items()}, strict=False
        )
        assert missing.missing_keys == ["model.24.anchors"], missing
        torch.save({"model": model}, checkpoint)
    legacy = torch.onnx.export
    torch.onnx.export = lambda *given, **named: legacy(*given, **{"dynamo": False, **named})
    for height in (384, 640):
        upstream("export").run(weights=str(checkpoint), imgsz=(height, 640), include=("onnx",))
        exported = checkpoint.with_suffix(".onnx").rename(Path(folder, f"{name}_{height}.onnx"))
        import_module("onnxslim").slim(str(exported), str(exported))
        subprocess.run(
            [Path(sys.executable).with_name("pnnx"), exported, "fp16=0"], check=True, cwd=folder
        )
    yolo = import_module("ultralytics").YOLO(f"{name}.yaml")
    yolo.save(Path(folder, f"{name}u.pt"))
    import_module("ultralytics").YOLO(Path(folder, f"{name}u.pt")).export(
        format="onnx", imgsz=(384, 640)
    )


def around(network: Callable[[Any], Any], height: int) -> Call:
    """The leanest NumPy and OpenCV that we know to put around a bare runtime."""
    canvas = np.full((height, 640, 3), 114, np.uint8)

    def call(frame: Any) -> int:
        top = (height - 360) // 2
        cv2.resize(frame, (640, 360), dst=canvas[top : top + 360])
        rows = network(cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)).reshape(-1, 85)
        rows = rows[rows[:, 4] > 0.25]
        rows[:, :2] -= rows[:, 2:4] / 2
        scores = rows[:, 4] * rows[:, 5:].max(1)
        return len(cv2.dnn.NMSBoxesBatched(rows[:, :4], scores, rows[:, 5:].argmax(1), 0.25, 0.45))

    return call


def bare(kind: str, model: str, height: int) -> Callable[[Any], Any]:
    if kind == "onnxruntime":
        runtime = import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", str(int(height == 384)))
        session = runtime.InferenceSession(model, options)
        return lambda blob: session.run(["output0"], {"images": blob})[0]
    if kind == "openvino":
        compiled = import_module("openvino").compile_model(
            model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
        request = compiled.create_infer_request()
        return lambda blob: request.infer([blob], share_inputs=True, share_outputs=True)[0]
    if kind == "opencv":
        network = cv2.dnn.readNetFromONNX(model)
        return lambda blob: (network.setInput(blob), network.forward("output0"))[1]
    if kind == "ncnn":
        ncnn = import_module("ncnn")
        net = ncnn.Net()
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
        net.load_param(model.replace(".onnx", ".ncnn.param"))
        net.load_model(model.replace(".onnx", ".ncnn.bin"))

        def extract(blob: Any) -> Any:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(blob[0]))
                return np.asarray(extractor.extract("out0")[1])

        return extract
    torch = import_module("torch")
    torch.set_grad_enabled(False)
    module = upstream("models.experimental").attempt_load(model)
    for parameter in (p for p in module.parameters() if p.ndim == 4):
        parameter.data = parameter.data.to(memory_format=torch.channels_last)
    module(torch.zeros(1, 3, height, 640))
    compiled = torch.compile(module, options={"freezing": True})
    layout = {"memory_format": torch.channels_last}
    return lambda blob: compiled(torch.from_numpy(blob).to(**layout))[0].numpy()


def contender(kind: str, model: str, height: int) -> Call:
    if kind == "upstream" and model.endswith(".pt"):
        common = upstream("models.common")
        shaped = common.AutoShape(common.DetectMultiBackend(model, fuse=True))
        return lambda frame: len(shaped(frame[..., ::-1]).pred[0])
    if kind == "upstream":  # As its detect program does it, since AutoShape cannot take an oblong.
        torch, backend = import_module("torch"), upstream("models.common").DetectMultiBackend(model)
        letterbox = upstream("utils.augmentations").letterbox
        suppress = upstream("utils.general").non_max_suppression

        def call(frame: Any) -> int:
            planes = np.ascontiguousarray(
                letterbox(frame, (height, 640), auto=False)[0].transpose(2, 0, 1)[::-1]
            )
            return len(suppress(backend(torch.from_numpy(planes)[None].float() / 255))[0])

        return call
    if kind == "ultralytics":
        yolo = import_module("ultralytics").YOLO(model, task="detect")
        return lambda frame: len(yolo(frame, imgsz=(height, 640), verbose=False)[0])
    if kind == "darknet":
        detector = cv2.dnn.DetectionModel(model, model.replace(".weights", ".cfg"))
        detector.setInputParams(1 / 255, (height, height), swapRB=True)
        return lambda frame: len(detector.detect(frame, 0.25, 0.45)[0])
    return around(bare(kind, model, height), height)


def serve(kind: str, model: str, picture: str, height: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The peers print as they please.
    call, frame = contender(kind, model, int(height)), cv2.imread(picture)
    print([call(frame) for _ in range(3)][-1], file=answers, flush=True)
    for _ in sys.stdin:
        times = []
        for _ in range(4):
            began = time.perf_counter()
            call(frame)
            times.append(1000 * (time.perf_counter() - began))
        print(json.dumps(times[1:]), file=answers, flush=True)


if __name__ == "__main__":
    task, *arguments = sys.argv[1:]
    if task == "versions":
        print(json.dumps({name: metadata.version(name) for name in PACKAGES.split()}))
    elif task == "program":
        upstream(arguments[0]).run(**json.loads(arguments[1]))
    else:
        tasks: dict[str, Callable[..., None]] = {"prepare": prepare, "serve": serve}
        tasks[task](*arguments)
