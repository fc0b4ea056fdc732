"""Our checkpoints: safetensors, with the network's structure and description in the header."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import MAX_MODEL_BYTES, check_file, write_file
from yolo_deploy.core.metadata import METADATA_KEY, ModelInfo
from yolo_deploy.models.network import Model
from yolo_deploy.models.structure import assemble, describe


def save_checkpoint(model: Model, path: Path, dtype: torch.dtype = torch.float32) -> None:
    tensors = {
        name: tensor.to(dtype) if tensor.is_floating_point() else tensor
        for name, tensor in model.network.state_dict().items()
    }
    write_tensors(path, tensors, header_of(model))


def load_checkpoint(path: Path) -> Model:
    return model_from(*read_tensors(path), path)


def header_of(model: Model) -> dict[str, str]:
    return {METADATA_KEY: model.info.to_json(), "network": json.dumps(describe(model.network))}


def model_from(tensors: dict[str, torch.Tensor], header: dict[str, str], path: Path) -> Model:
    if METADATA_KEY not in header or "network" not in header:
        raise InputError(f"{path}: a safetensors file, but not a yolo-deploy checkpoint")
    info = ModelInfo.from_json(header[METADATA_KEY], path)
    try:
        structure = json.loads(header["network"])
    except ValueError as error:
        raise InputError(f"{path}: the stored network is damaged: {error}") from None
    return assemble(structure, tensors, info, path)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], header: dict[str, str]) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_file(path, save(packed, header))


def read_tensors(
    path: Path, max_bytes: int = MAX_MODEL_BYTES
) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    check_file(path, max_bytes)
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            # Cloned, so that nothing stays mapped from a file that may be replaced.
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path}: not a whole safetensors file: {error}") from None
