"""The input's files, found by pybids. Only the selected people are indexed."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_painpredict.errors import DataError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.layout import BidsFile, Dataset, Entities, participant_of
from bids_painpredict.inputs.reading import opening, read_json
from bids_painpredict.inputs.selection import Condition, Query, file_query, participant_folders
from bids_painpredict.settings import Selection

DATATYPES = "func|anat|beh"
TOP = ""  # stands for the root among the people's folders
# People are processed in threads, and pybids' database serves one at a time.
_one_at_a_time = threading.Lock()


class Index(Dataset):
    """A raw or derivative dataset. It is indexed when its files are first asked for."""

    def __init__(self, root: Path, selection: Selection) -> None:
        super().__init__(root)
        self._selection = selection
        self._answers: dict[Condition, dict[str, set[str]]] = {}

    def files_of(self, participant: str, datatype: str = "func") -> Iterator[BidsFile]:
        return iter(self.select(participant, Query(), datatype))

    def select(self, participant: str, query: Query, datatype: str = "func") -> list[BidsFile]:
        """One person's files that pass a filter, over all sessions."""
        conditions = [("datatype", frozenset([datatype])), *query.conditions]
        paths = self._matching(participant, conditions)
        if not paths:
            list(super().files_of(participant, datatype))  # pybids hides unreadable folders
        files = (layout.parse_in_session(self.root / path) for path in sorted(paths))
        return [file for file in files if participant_of(file.entities) == participant]

    def inherited(
        self,
        entities: Entities,
        suffixes: tuple[str, ...],
        extensions: tuple[str, ...],
        ignoring: tuple[str, ...] = (),
    ) -> list[BidsFile]:
        """The files that apply to a run, from the most general to the most specific."""
        same_or_absent = [
            (key, frozenset([layout.canonical(key, entities.get(key, "")), None]))
            for key in layout.RUN_ENTITIES[1:]
        ]
        paths = self._matching(TOP, same_or_absent)
        paths |= self._matching(participant_of(entities), same_or_absent)
        folders = layout.folders_of(self.root, entities)
        files = [
            file
            for file in (layout.parse_name(self.root / path) for path in sorted(paths))
            if file.suffix in suffixes
            and file.extension in extensions
            and file.path.parent in folders
            and layout.applies_to(file.entities, entities, ignoring)
        ]
        return sorted(files, key=lambda file: (len(file.path.parts), len(file.entities)))

    def metadata(self, entities: Entities, suffix: str) -> dict[str, Any]:
        # pybids would read every sidecar in advance, and lose all runs to one that is faulty.
        merged: dict[str, Any] = {}
        for sidecar in self.inherited(entities, (suffix,), (".json",)):
            merged |= read_json(sidecar.path)
        return merged

    def _matching(self, folder: str, conditions: Iterable[Condition]) -> set[str]:
        """The paths, from the root, that lie in one top folder and meet every condition."""
        with _one_at_a_time:
            return set.intersection(*(self._meeting(one).get(folder, set()) for one in conditions))

    def _meeting(self, condition: Condition) -> dict[str, set[str]]:
        """A query reads the whole index, so each condition is asked once, for all people."""
        from bids.layout import Query as Labels

        if condition not in self._answers:
            key, labels = condition
            by_folder: dict[str, set[str]] = {}
            wanted = [Labels.REQUIRED if label == "*" else label for label in labels]
            start = len(self._layout.root) + 1
            for path in self._layout.get(return_type="filename", **{key: wanted}):
                folder, slash, _ = path[start:].partition("/")
                by_folder.setdefault(folder if slash else TOP, set()).add(path[start:])
            self._answers[condition] = by_folder
        return self._answers[condition]

    @cached_property
    def _layout(self) -> Any:
        filters = (file_query(self._selection, name).conditions for name in ("bold", "t1w"))
        keys = {*layout.RUN_ENTITIES[1:], *(key for each in filters for key, _ in each)}
        return _build_layout(self.root, participant_folders(self._selection), keys)


def _build_layout(root: Path, people: Iterable[str], keys: Iterable[str]) -> Any:
    from bids import BIDSLayout, BIDSLayoutIndexer  # slow to import

    homes = "|".join(map(re.escape, people)) or "sub-[^/._]+"
    folders = rf"/({homes})(/ses-[^/]+)?(/({DATATYPES}))?"
    all_else = re.compile(rf"^(?!({folders})?(/[^/]+\.[^/]+)?$)")
    indexer = BIDSLayoutIndexer(ignore=[all_else], index_metadata=False, config_filename=".none")
    patterns = _entity_patterns(root.resolve(), keys)
    config = {"name": "runs", "entities": [{"name": k, "pattern": v} for k, v in patterns.items()]}
    description = root / "dataset_description.json"
    with warnings.catch_warnings(action="ignore"):
        try:
            return BIDSLayout(root.resolve(), validate=False, config=[config], indexer=indexer)
        except (AttributeError, TypeError) as error:
            raise DataError(
                f'{description} is malformed. Write {{"Name": "X", "BIDSVersion": "1.10.0"}}, '
                'with "GeneratedBy": [{"Name": "X"}] for a derivative.'
            ) from error
        except OSError:
            with opening(description):
                raise


def _entity_patterns(root: Path, keys: Iterable[str]) -> Mapping[str, str]:
    """pybids' own patterns also match the folders above the dataset, as res- in /scores-2/."""
    inside = f"^{re.escape(str(root))}"
    patterns = {}
    for key in keys:
        padding = r"(?:0+(?=\d+[_.]))?" if key in layout.INDEX_ENTITIES else ""
        patterns[key] = rf"[/_]{key}-{padding}([^_./]+)[^/]*$"
    return patterns | {
        "ses": rf"{inside}.*[/_]ses-([^_./]+)",
        "datatype": rf"{inside}/.*/({DATATYPES})/",
    }
