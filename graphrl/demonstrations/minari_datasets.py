"""Demonstrations from Minari's datasets."""

import json
from typing import Any

from graphrl.demonstrations.episode import Episode, Spaces, spaces_of
from graphrl.errors import DataError, import_extra
from graphrl.notices import notice
from graphrl.spaces import leaves
from graphrl.spaces.codec import MASK_KEY
from graphrl.spaces.structure import split_readable


def _load_minari(name: str) -> Any:
    minari = import_extra("minari", "minari")
    folder = import_extra("minari.storage", "minari").get_dataset_path(name) / "data"
    if folder.exists():
        metadata = json.loads((folder / "metadata.json").read_bytes())
        # To learn the spaces, Minari would import and call whatever the metadata names.
        if not all(key in metadata for key in ("observation_space", "action_space")):
            raise ValueError(
                "it does not state its spaces, and finding them would run code that it names; "
                "if you trust it, pass minari.load_dataset(...) to demonstrations.from_minari"
            )
    return minari.load_dataset(name)


def _opened(dataset: Any) -> Any:
    try:
        return _load_minari(dataset) if isinstance(dataset, str) else dataset
    except (AssertionError, KeyError, OSError, TypeError, ValueError) as error:
        raise DataError(f"the Minari dataset {dataset!r} cannot be loaded: {error}") from error


def spaces_of_minari(name: str) -> Spaces | None:
    """The spaces of the Minari dataset on this machine that has this id."""
    return spaces_of(_opened(name))


def _mention_jpeg(dataset: Any) -> None:
    is_image = import_extra("minari.dataset.minari_storage", "minari").is_image_space
    readable = split_readable(dataset.observation_space)[0]
    if dataset.storage.jpeg_encoding and any(map(is_image, leaves(readable).values())):
        notice(
            f"the Minari dataset {dataset.id!r} holds its images as lossy JPEG, so they "
            "differ from the environment's; to avoid that, record it with jpeg_encoding=False"
        )


def from_minari(dataset: Any) -> list[Episode]:
    """The episodes of a Minari dataset, or of the one on this machine that has this id."""
    _mention_jpeg(dataset := _opened(dataset))
    return [
        Episode(
            e.observations,
            e.actions,
            e.rewards,
            bool(e.terminations[-1]),
            action_masks=(e.infos or {}).get(MASK_KEY),
            spaces=spaces_of(dataset),
        )
        for e in dataset.iterate_episodes()
    ]
