"""`yolo-deploy demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from yolo_deploy.cli.shared import say

_SCENES = 400


def demo(
    out: Annotated[Path, Option(help="Where the models and pictures go.")] = Path("demo"),
) -> None:
    """Export, verify, quantise, run and time the bundled model. Needs no network."""
    from yolo_deploy.benchmarks import latency, report
    from yolo_deploy.core import catalog
    from yolo_deploy.core.images import write_picture
    from yolo_deploy.data.scenes import NAMES, scene, write_scenes
    from yolo_deploy.exporters.export import export
    from yolo_deploy.exporters.options import ExportOptions
    from yolo_deploy.runtimes.source import Source

    source, files = Source.open(catalog.DEMO_NAME), [out / "demo.onnx", out / "demo-int8.onnx"]
    say(
        f"The demo model finds {', '.join(NAMES)} on generated workbenches.\n\n1. Export and verify"
    )
    export(source, ExportOptions(files[0]), say)
    say("\n2. Quantise within one point of mAP")
    with tempfile.TemporaryDirectory() as scratch:
        data = write_scenes(Path(scratch), val=range(100, 100 + _SCENES))
        export(Source.open(files[0]), ExportOptions(files[1], precision="int8", data=data), say)

    frames, records = latency.frames_from(None), []
    for file in files:
        with latency.start(Source.open(file), frames[0])[0] as detector:
            records += [
                latency.measure(detector, file.name, frames, batch, 0.5) for batch in (1, 32)
            ]
            picture = scene(8, (960, 720)).image
            write_picture(file.with_suffix(".jpg"), detector(picture).draw(picture))
    say(f"\n3. Time 1280x720 frames\n{report.tabulate(records)}")
    say(f"\nThe models and their detections are in {out}. Next: yolo-deploy export best.pt")
