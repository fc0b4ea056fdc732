"""Writes each recorded result into the docs, after its `<!-- results: NAME -->`."""

import json
import re
from pathlib import Path

from benchmarks.common import RESULTS, ROOT, as_table
from yolo_deploy.benchmarks.report import tabulate, to_markdown


def block(name: str) -> str:
    content = json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))
    if isinstance(content, list):  # The records of `yolo-deploy bench`.
        return to_markdown(tabulate(content))
    hardware = content["hardware"]
    machine = "; ".join([f"{hardware['cores']} cores of {hardware['cpu']}", *hardware["gpus"]])
    return f"{to_markdown(as_table(content['rows']))}\n`{content['command']}` on {machine}.\n"


def rendered(page: Path) -> str:
    pattern = r"(?s)(<!-- results: (\S+) -->\n).*?(<!-- end -->)"
    return re.sub(
        pattern,
        lambda found: found[1] + block(found[2]) + found[3],
        page.read_text(encoding="utf-8"),
    )


if __name__ == "__main__":
    for path in (ROOT / "docs").glob("*.md"):
        path.write_text(rendered(path), encoding="utf-8")
