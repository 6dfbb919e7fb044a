"""The file: safetensors, with the model's structure as JSON in its metadata."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from jaxcart.storage.codec import Decoder, Encoder

FORMAT_VERSION = 1


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator or a search to one file, which `load` reads on any machine.

    The file appears whole or not at all, and holds no pickle.

    Parameters
    ----------
    model : estimator
        One of jaxcart's estimators or searches.
    path : str or path
        Replaced if it exists.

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
    metadata = {"format": "jaxcart", "version": str(FORMAT_VERSION), "model": structure}
    content = safetensors.numpy.save(encoder.tensors, metadata)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {target.parent}.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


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
        If the file is truncated, is not jaxcart's, or comes from a newer release.
    """
    import safetensors

    if Path(path).is_dir():  # safetensors would say "No such device".
        raise IsADirectoryError(f"{path} is a folder. Pass the file that jaxcart.save wrote.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            try:
                model = Decoder(file.get_tensor).decode(json.loads(metadata["model"]))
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


def _check_format(metadata: dict[str, str], path: str | os.PathLike[str]) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != "jaxcart" or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but was not written by jaxcart.save.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxcart."
        )
