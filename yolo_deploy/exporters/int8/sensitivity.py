"""Which domains hurt most when they alone are quantised."""

from collections.abc import Mapping, Sequence

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.progress import track
from yolo_deploy.exporters.int8.placement import Placement, Ranges, Rounded
from yolo_deploy.graph.editor import FLOAT, Graph, value
from yolo_deploy.graph.precision import trunk
from yolo_deploy.graph.session import open_session


def rank_domains(
    placement: Placement, ranges: Ranges, rounded: Mapping[str, Rounded], inputs: Sequence[Array]
) -> list[str]:
    """Worst first, by the squared error of the raw outputs, each relative to its spread."""
    hidden = {conv.output[0] for conv in placement.hidden}
    ends = [
        n.output[0]
        for n in trunk(placement.graph)
        if n.op_type in ("Conv", "Gemm") and n.output[0] not in hidden
    ]

    def outputs(graph: Graph) -> list[Array]:
        graph.outputs = [value(name, FLOAT, None) for name in ends]
        session = open_session(graph.to_model().SerializeToString(), "a trial model")
        return [raw for batch in inputs for raw in session.run(None, {graph.inputs[0].name: batch})]

    exact, names, errors = outputs(placement.graph.copy()), [d.name for d in placement.domains], {}
    for name in track(names, "Finding the sensitive layers", len(names)):
        trial = outputs(placement.apply(ranges, set(names) - {name}, rounded))
        errors[name] = sum(
            float(np.mean((a - b) ** 2) / (a.var() + 1e-9))
            for a, b in zip(exact, trial, strict=True)
        )
    return sorted(names, key=lambda name: -errors[name])
