"""The documented commands and examples run, and the documented figures are the recorded ones."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from benchmarks.render import rendered
from tests.conftest import ROOT
from tests.helpers import write_video
from yolo_deploy.cli import app
from yolo_deploy.core import catalog
from yolo_deploy.core.images import write_picture
from yolo_deploy.data.scenes import scene, write_scenes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTER = {"bench": "--seconds 0 --size 160", "train": "--epochs 1 --size 64"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_examples_run(cli, page):
    """The demo model stands in for the user's. Lines marked `# needs ...` are only parsed."""
    shutil.copy(catalog.DEMO_CHECKPOINT, "best.safetensors")
    shutil.copy(catalog.DEMO_GRAPH, "best.onnx")
    write_picture(Path("picture.jpg"), scene(0, (640, 480)).image)
    write_video("video.mp4", 5)
    write_scenes(Path(), train=range(16), val=range(100, 164))
    for language, code in re.findall(
        r"(?s)```(\w+)\n(.*?)```", page.read_text().replace("best.pt", "best.safetensors")
    ):
        if language == "python":
            exec(code, {})
        for line in re.findall(r"(?m)(?:^|bin/)yolo-deploy (.*)", code) if language == "sh" else ():
            command, *arguments = shlex.split(line, comments=True)
            typer.main.get_command(app).commands[command].make_context(command, list(arguments))
            if "# needs" not in line:
                cli(command, *arguments, *SHORTER.get(command, "").split())
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    assert rendered(page) == page.read_text(), "run python -m benchmarks.render"


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r".*pytest.*", (ROOT / "README.md").read_text())
    assert command in (ROOT / ".ci/run").read_text()
