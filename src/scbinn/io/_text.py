import csv
import os
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import fsspec

FilePath = str | os.PathLike[str]


def read_lines(path: FilePath) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, compressed or not."""
    try:
        with fsspec.open(Path(path), "rt", compression="infer", encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8, or name it .gz or .zip if it is.") from None
    except (EOFError, BadZipFile) as error:
        raise ValueError(f"{path} is cut short or damaged ({error}). Download it again.") from None


def read_rows(path: FilePath, n_fields: int, *, comment: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line numbers and fields of a tab-separated file whose rows have at least `n_fields` fields."""
    for number, line in enumerate(read_lines(path), start=1):
        fields = [" ".join(field.split()) for field in next(csv.reader([line], delimiter="\t"), [])]
        if not any(fields) or fields[0].startswith(comment):
            continue
        if len(fields) < n_fields:
            raise ValueError(
                f"Line {number} of {path} has {len(fields)} tab-separated field(s), not at least {n_fields}: "
                f"{line.strip()[:60]!r}. Separate fields by tabs, and start remarks with {comment!r}."
            )
        yield number, fields
