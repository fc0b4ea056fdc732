"""Records as a table: for the terminal, in Markdown, and as one self-contained HTML page."""

import html
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from yolo_deploy.benchmarks.latency import Record
from yolo_deploy.core.text import Table

Columns: TypeAlias = dict[str, Callable[[Record], object]]

SEEDED_NOTE = "* Seeded weights: the timings are real, but the detections would mean nothing."
_STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2rem auto; max-width: 84rem; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #d5dbe3 }
th:first-child, td:first-child { text-align: left }
svg text { font-size: 12px }
"""


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.{2 if value < 10 else 1 if value < 1000 else 0}f}"


def _figure(key: str) -> Callable[[Record], str]:
    return lambda record: _number(record[key])


def _per_image(key: str) -> Callable[[Record], str]:
    return lambda record: _number(record.get(key) and record[key] / record["batch"])


def _beside(ours: str, published: str, scale: float = 1) -> Callable[[Record], str]:
    def cell(record: Record) -> str:
        theirs = record["published"][published]
        return (f"{scale * record[ours]:.1f}" if ours in record else "-") + (
            f" ({theirs})" if theirs else ""
        )

    return cell


def _published_ms(record: Record) -> str:
    key = "cpu_b1_ms" if record["device"] == "cpu" else f"v100_b{record['batch']}_ms"
    return str(record["published"][key] or "")


_WHAT: Columns = {
    "Model": lambda r: r["model"] + "*" * bool(r.get("seeded")),
    "Runtime": lambda r: r.get("error") or f"{r['runtime']} {r['device']} {r['precision']}",
    "Input": lambda r: r.get("input", ""),
    "Batch": lambda r: r["batch"],
}
_LATENCY: Columns = {
    "Pre": _figure("preprocess_ms"),
    "Network": _figure("network_ms"),
    "Post": _figure("postprocess_ms"),
    "Call p50": _figure("call_ms"),
    "Call p99": _figure("call_p99_ms"),
    "Images/s": _figure("images_per_s"),
}
_PUBLISHED: Columns = {
    "Network": _per_image("network_ms"),
    "Call": _per_image("call_ms"),
    "Eager": _per_image("eager_ms"),
    "Speed-up": lambda r: f"{r['eager_ms'] / r['network_ms']:.2f}x" if "eager_ms" in r else "",
    "Published": _published_ms,
    "Params M": _beside("params_m", "params_m"),
    "GFLOPs": _beside("gflops", "gflops"),
    "mAP50-95": _beside("map", "map", 100),
    "mAP50": _beside("map50", "map50", 100),
}


def tabulate(records: Sequence[Record]) -> Table:
    published = "published" in records[0]
    columns = _WHAT | (_PUBLISHED if published else _LATENCY)
    notes = ["Milliseconds per batch. Stages are timed alone; in a call they overlap."]
    if published:
        notes = [
            (
                "Milliseconds per image. The speed-up is the network's over eager PyTorch, "
                "timed here in turns with it."
            ),
            (
                "Published figures (in brackets too) are YOLOv5 v6.1's: another CPU, a V100, "
                "and all of COCO val2017."
            ),
        ]
    if hardware := next((record["hardware"] for record in records if "hardware" in record), None):
        notes.append(
            "; ".join([f"{hardware['cpu']}, {hardware['cores']} cores", *hardware["gpus"]]) + "."
        )
    notes += [SEEDED_NOTE] * any(record.get("seeded") for record in records)
    return Table(
        list(columns), [[str(cell(r)) for cell in columns.values()] for r in records], notes
    )


def to_markdown(table: Table) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))

    rule = ["---", *["---:"] * (len(table.header) - 1)]
    rows = [list(map(plain, table.header)), rule, *(list(map(plain, row)) for row in table.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(
        f"\n{plain(note)}\n" for note in table.notes
    )


def to_html(records: Sequence[Record]) -> str:
    table = tabulate(records)

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    timed = [record for record in records if record["call_ms"]]
    versions = (
        ", ".join(f"{name} {version}" for name, version in timed[0]["versions"].items())
        if timed
        else ""
    )
    plots = (
        _plot([r for r in timed if r["device"] == device])
        for device in dict.fromkeys(r["device"] for r in timed)
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>yolo-deploy '
        f"latency</title><style>{_STYLE}</style>"
        f"<h1>Latency</h1><table>{line('th', table.header)}"
        f"{''.join(line('td', row) for row in table.rows)}</table>"
        + "".join(f"<p>{html.escape(note)}</p>" for note in [*table.notes, versions])
        + "".join(plots)
        + "</html>\n"
    )


def _plot(records: Sequence[Record]) -> str:
    series = (
        ("network_ms", "network", "#1f6feb"),
        ("call_ms", "whole call", "#79b8ff"),
        ("eager_ms", "eager PyTorch", "#a8b1bd"),
    )
    longest = max(
        record.get(key, 0) / record["batch"] for record in records for key, _, _ in series
    )
    shapes, y = [], 0
    for record in records:
        label = html.escape(f"{record['model'][-28:]}, batch {record['batch']}")
        shapes.append(f'<text x="230" y="{y + 12}" text-anchor="end">{label}</text>')
        for key, title, colour in (entry for entry in series if entry[0] in record):
            ms = record[key] / record["batch"]
            width = 600 * ms / longest
            shapes.append(
                f'<rect x="240" y="{y}" width="{width:.1f}" height="14" fill="{colour}"/>'
            )
            shapes.append(f'<text x="{246 + width:.1f}" y="{y + 12}">{_number(ms)} {title}</text>')
            y += 16
        y += 10
    heading = f"<h2>Milliseconds per image on {html.escape(records[0]['device'])}</h2>"
    return f'{heading}<svg role="img" viewBox="0 0 1000 {y}" width="100%">{"".join(shapes)}</svg>'
