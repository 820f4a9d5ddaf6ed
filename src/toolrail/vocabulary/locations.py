"""Where a model's files lie: in a folder, or on the Hugging Face hub."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

Finder = Callable[[str], Path | None]
"""From a file's name to where it lies, or None if the model has no such file."""

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".json", ".model", ".tiktoken")


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None and not name.endswith(_FILE_SUFFIXES)


def finder(source: str) -> Finder:
    """For a folder or a hub id, from the cache where that has the file."""
    if Path(source).is_dir():
        return in_folder(Path(source))
    if not is_hub_id(source):
        raise ValueError("it is neither a folder nor a Hugging Face id")
    return on_hub(source, prefer_cache=True)


def in_folder(folder: Path) -> Finder:
    return lambda name: folder / name if (folder / name).is_file() else None


def on_hub(repository: str, *, prefer_cache: bool = False) -> Finder:
    """Downloads files as they are asked for, and falls back on the cache when offline."""
    try:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise ImportError(
            f"{repository!r} isn't a folder, and a hub id needs: pip install huggingface_hub"
        ) from None

    def find(name: str) -> Path | None:
        try:
            if prefer_cache and (known := try_to_load_from_cache(repository, name)):
                return Path(known) if isinstance(known, str) else None
            return Path(hf_hub_download(repository, name))
        except errors.EntryNotFoundError as error:
            # The hub client reports a refusal as it does being offline.
            response = getattr(error.__cause__, "response", None)
            if response is not None and response.status_code == 403:
                reason = "check the name, and that your token may read it"
                raise ValueError(f"the hub refused {repository} (403): {reason}") from error
            return None
        except errors.GatedRepoError as error:
            raise ValueError(f"{repository} is gated: ask for access, then log in") from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            reason = "is neither a folder nor a model that you can see on the Hugging Face hub"
            raise ValueError(f"{repository!r} {reason}") from error

    return find
