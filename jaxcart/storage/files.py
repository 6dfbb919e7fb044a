"""The file: safetensors, with the model's structure as JSON in one of its tensors."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from jaxcart.runtime.modes import downloading
from jaxcart.storage.codec import Decoder, Encoder

FORMAT_VERSION = 2


@downloading()
def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator or a search to one file, which `load` reads on any machine.

    The file appears whole or not at all, and holds no pickle.

    Parameters
    ----------
    model : estimator
        One of jaxcart's estimators or searches.
    path : str or path
        Replaced if it exists, with its permissions kept.

    Raises
    ------
    TypeError
        If the model holds something that only code could restore, such as a scoring function or
        another library's estimator.
    """
    import safetensors.numpy

    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save(model, path) needs an estimator, but got {type(model).__name__}.")
    encoder = Encoder()
    structure = json.dumps(encoder.encode(model, "model"), separators=(",", ":"))
    # Not in the metadata, which safetensors limits to 100 MB.
    tensors = {**encoder.tensors, "model": np.frombuffer(structure.encode(), np.uint8)}
    metadata = {"format": "jaxcart", "version": str(FORMAT_VERSION), "sha256": _checksum(tensors)}
    _replace(Path(path), safetensors.numpy.save(tensors, metadata))


def _replace(path: Path, content: bytes) -> None:
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is a folder or a device. Give a file's name.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            owners = target.stat()
            for user, group in (None, owners.st_gid), (owners.st_uid, None):
                # Only root may give a file away, and Windows has no owners of this kind.
                with contextlib.suppress(OSError, AttributeError):
                    shutil.chown(draft, user, group)  # type: ignore[arg-type]
            shutil.copymode(target, draft)
        draft.replace(target)


def _checksum(tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        stored = tensor.astype(tensor.dtype.newbyteorder("<"), copy=False)
        digest.update(f"{name} {stored.dtype.name} {list(stored.shape)}\n".encode())
        digest.update(stored.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run, and no GPU is needed.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        If the file is truncated or damaged, is not jaxcart's, or comes from a newer release.
    """
    import safetensors

    if Path(path).is_dir():  # safetensors would say "No such device".
        raise IsADirectoryError(f"{path} is a folder. Pass the file that jaxcart.save wrote.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            try:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                structure = json.loads(_structure(metadata, tensors))
                model = Decoder(tensors.__getitem__).decode(structure)
            except Exception as error:  # A damaged description can fail in any way.
                raise ValueError(f"{path} does not hold a valid model: {error}") from error
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, or was not written by jaxcart.save ({error}). Copy or save it "
            "again."
        ) from error
    if not isinstance(model, BaseEstimator):
        raise ValueError(f"{path} does not hold a valid model, but a {type(model).__name__}.")
    return model


def _structure(metadata: Mapping[str, str], tensors: Mapping[str, np.ndarray]) -> str | bytes:
    if metadata["version"] == "1":
        return metadata["model"]
    if metadata.get("sha256") != _checksum(tensors):
        raise ValueError("it is damaged, since its checksum does not match. Copy or save it again.")
    return tensors["model"].tobytes()


def _check_format(metadata: dict[str, str], path: str | os.PathLike[str]) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != "jaxcart" or not version.isdecimal() or not int(version):
        raise ValueError(f"{path} is a safetensors file, but was not written by jaxcart.save.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxcart."
        )
