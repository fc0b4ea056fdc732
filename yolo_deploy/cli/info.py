"""`yolo-deploy info`."""

from yolo_deploy.cli import shared
from yolo_deploy.core.errors import InputError


def info(model: shared.Model, cfg: shared.Cfg = None, layout: shared.ForeignLayout = None) -> None:
    """Explain a model: its classes, input, output and cost."""
    from yolo_deploy.core import catalog
    from yolo_deploy.core.extras import require
    from yolo_deploy.graph.editor import shape_of
    from yolo_deploy.runtimes.source import Source

    if model.lower().endswith(".cfg") or (
        catalog.is_name(model) and not catalog.cached_weights(model.lower()).is_file()
    ):
        require("export", "torch", "safetensors")
        from yolo_deploy.models.loading import architecture

        source = Source(f"{model} (the architecture alone, without weights)", architecture(model))
    else:
        source = Source.open(model, cfg, layout)
    if (about := source.described()) is None:
        raise InputError(f"{model} has no .json beside it, and only a GPU can read the plan itself")
    shown = ", ".join(about.names[:100]) + (", ..." if about.classes > 100 else "")
    facts: dict[str, object] = {
        "Model": source.label + (" (seeded weights)" if about.seeded else ""),
        "Family": "from another exporter" if about.head is None else about.family,
        "Classes": f"{about.classes}: {shown}"
        if about.names
        else f"{about.classes}, without names",
        "Size": (
            f"{about.size} ({'fixed' if about.fixed_size else 'default'}), {about.resize}, "
            f"stride {about.stride}"
        ),
        "Precision": about.precision + (f", for {about.probe.target}" if about.probe else ""),
        "Suppression": "built in: conf {}, iou {}".format(*about.baked_nms)
        if about.baked_nms
        else about.nms,
    }
    for level in about.head.levels if about.head else ():
        facts[f"Anchors /{level.stride}"] = " ".join(
            f"{w:.4g}x{h:.4g}" for w, h in level.anchors_wh
        )
    if source.model:
        from yolo_deploy.benchmarks.eager import cost

        size_wh = about.size.largest_wh(about.stride)
        facts["Parameters"] = f"{source.model.parameters:,}"
        facts["GFLOPs"] = f"{cost(source.model, size_wh)[1] / 1e9:.2f} at {size_wh[0]}x{size_wh[1]}"
    else:
        facts |= {"Layout": about.layout, "Batch": about.fixed_batch or "dynamic"}
    if source.stored:
        graph = source.stored[0]
        facts["Input"], facts["Output"] = (
            f"{t.name} {shape_of(t)}" for t in (graph.inputs[0], graph.outputs[0])
        )
    if about.thresholds:
        facts["Thresholds"] = ", ".join(
            f"{n} {t:.3f}" for n, t in zip(about.labels, about.thresholds, strict=True)
        )
    if built := about.engine:
        facts["Engine"] = (
            f"{built.flavour} {built.version} for {built.gpu}, "
            f"{'verified' if built.verified else 'built, not verified'}"
        )
    shared.say("\n".join(f"{title:13}{fact}" for title, fact in facts.items()))
