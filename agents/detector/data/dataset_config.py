"""Reads a data set's config file. Ultralytics parses a copy in which CVAT's deviations are normalised."""

import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import Any

from ....core.errors import SkysweepError
from ..ultralytics_import import IMG_FORMATS, YAML, check_dataset_offline, find_dataset_yaml

_SPLITS = ("train", "val", "test")
_SPLIT_ALIASES = {"validation": "val", "valid": "val", "default": "train"}  # CVAT's split names
_DARKNET_FILE = "obj.data"  # of CVAT's "YOLO 1.1" export


def read_data_file(dataset_path: Path, temporary_directory: Path) -> dict[str, Any]:
    """Return Ultralytics' `data` mapping, with each split as a list of directories and image list files."""
    try:
        file = _find_config_file(dataset_path.absolute(), temporary_directory)
        entries = _normalise_entries(_read_darknet_entries(file) if file.suffix == ".data" else YAML.load(file))
        data = _resolve_root(entries, file.parent, temporary_directory / "data.yaml")
        for split_name in _SPLITS:
            sources = _as_list(data.get(split_name)) if entries.get(split_name) else []
            data[split_name] = [
                _resolve_source(Path(name), data["path"], temporary_directory / f"{split_name}{n}.txt")
                for n, name in enumerate(sources)
            ]
    except (AssertionError, KeyError, OSError, SyntaxError, TypeError, ValueError, tarfile.TarError) as error:
        message = str(error).split("\nVerify")[0].replace(str(temporary_directory / "data.yaml"), "")
        cause = " ".join(message.replace(" ❌", "").split())
        raise SkysweepError(f"{dataset_path}: is not a data set that Ultralytics reads ({cause}); correct it") from None
    return data


def _find_config_file(dataset_path: Path, temporary_directory: Path) -> Path:
    if dataset_path.is_file() and (zipped := zipfile.is_zipfile(dataset_path)) | tarfile.is_tarfile(dataset_path):
        options: dict[str, Any] = {"format": "zip"} if zipped else {"format": "tar", "filter": "data"}
        shutil.unpack_archive(dataset_path, temporary_directory / "unpacked", **options)
        dataset_path = temporary_directory / "unpacked"
    if not dataset_path.is_dir():
        return dataset_path
    candidates = (dataset_path / name for name in ("data.yaml", _DARKNET_FILE))
    return next(filter(Path.is_file, candidates), None) or find_dataset_yaml(dataset_path)


def _read_darknet_entries(file: Path) -> dict[str, Any]:
    pairs = (line.partition("=")[::2] for line in _read_lines(file))
    entries = {key.strip(): str(_find_listed(value.strip(), file.parent)) for key, value in pairs}
    return entries | {"names": _read_lines(Path(entries["names"]))}


def _normalise_entries(entries: dict[Any, Any]) -> dict[str, Any]:
    """Return `entries` with standard split names, forward slashes in paths, and no `download` entry."""
    entries = {
        _SPLIT_ALIASES.get(str(key).lower(), str(key).lower()): value for key, value in entries.items()
    } | entries
    for key in ("path", *_SPLITS):
        names = [str(Path(str(name).replace("\\", "/")).expanduser()) for name in _as_list(entries.get(key))]
        entries[key] = names if len(names) > 1 else next(iter(names), None)
    if not any(entries[split_name] for split_name in _SPLITS):
        raise ValueError("it has no `train` or `val` entry that names a directory of images")
    return entries | {"download": None}


def _resolve_root(entries: dict[str, Any], config_directory: Path, copy: Path) -> dict[str, Any]:
    """Try each candidate root: Ultralytics resolves `path` against the working directory, CVAT against the file."""
    path = Path(entries["path"] or config_directory)
    split_name = next(name for name in ("val", *_SPLITS) if entries[name])
    for root in (config_directory / path, path.absolute(), config_directory, Path("datasets", path).absolute()):
        YAML.save(copy, entries | {"path": str(root), "val": entries[split_name]})  # Ultralytics requires `val`
        try:
            return check_dataset_offline(copy)
        except FileNotFoundError:
            continue
    raise FileNotFoundError(f"{split_name}: {entries[split_name]} does not exist in {config_directory / path}")


def _resolve_source(source: Path, root: Path, listing: Path) -> str:
    """Return `source` as a directory or a list of absolute paths, the forms that Ultralytics resolves correctly."""
    if source.suffix[1:].lower() in IMG_FORMATS and not source.is_dir():
        images = [source]
    elif source.is_file():
        images = [_find_listed(line, source.parent, root) for line in _read_lines(source)]
    else:
        return str(source)
    listing.write_text("\n".join(map(str, images)), "utf-8")
    return str(listing)


def _find_listed(name: str, *directories: Path) -> Path:
    """Resolve `name` against `directories`, also without the `data/` prefix that CVAT adds."""
    name = name.replace("\\", "/")
    candidates = [directory / tail for tail in (name, name.removeprefix("data/")) for directory in directories]
    return next(filter(Path.exists, [*candidates, Path(name).absolute()]), candidates[0])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _read_lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
