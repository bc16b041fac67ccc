"""The record files that a pattern such as `train-*` stands for, locally or in a store."""

import fnmatch
import glob
import os
import re

from swath._swath import record_files_below


def matches(pattern: str, storage_options: dict[str, str]) -> list[str]:
    """The matching files, sorted. A name that is no pattern, or is a file's own, has none."""
    wildcard = re.search(r"[*?[]", pattern)
    # A web server cannot be listed, and the `?` of a query is no wildcard.
    if wildcard is None or re.match(r"https?://|\w+://.*\?.*=", pattern, re.IGNORECASE):
        return []
    if "://" not in pattern:
        if os.path.exists(pattern):
            return []
        return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    folder = pattern[: pattern.rindex("/", 0, wildcard.start()) + 1]
    rest, names = pattern.removeprefix(folder), record_files_below(folder, storage_options)
    if rest in names:
        return []
    return [folder + name for name in names if _is_match(name.split("/"), rest.split("/"))]


def _is_match(names: list[str], patterns: list[str]) -> bool:
    if not names or not patterns:
        return not names and not patterns
    if patterns[0] == "**":
        return len(patterns) == 1 or any(_is_match(names[i:], patterns[1:]) for i in range(len(names)))
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _is_match(names[1:], patterns[1:])
