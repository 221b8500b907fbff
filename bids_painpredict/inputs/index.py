"""The input's files, found by pybids. Only the selected people are indexed."""

import re
import threading
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bids_painpredict.errors import DataError
from bids_painpredict.inputs import layout
from bids_painpredict.inputs.layout import BidsFile, Dataset, Entities
from bids_painpredict.inputs.reading import opening, read_json
from bids_painpredict.inputs.selection import FILTERED_ENTITIES, Condition, Query

DATATYPES = "func|anat|beh"
# A query reads the whole of an index, so many people are spread over several.
PEOPLE_PER_INDEX = 32
# People are processed in threads, and pybids' database serves one at a time.
_one_at_a_time = threading.Lock()


class Index(Dataset):
    """A raw or derivative dataset. A person is indexed when their files are first asked for."""

    def __init__(self, root: Path, selected: Collection[str] = ()) -> None:
        super().__init__(root)
        self._people = sorted(selected) or self.participants()
        self._layouts: dict[str, Any] = {}
        self._answers: dict[tuple[Any, Condition], set[str]] = {}

    def files_of(self, participant: str, datatype: str = "func") -> Iterator[BidsFile]:
        return iter(self.select(participant, Query(), datatype))

    def select(self, participant: str, query: Query, datatype: str = "func") -> list[BidsFile]:
        """One person's files that pass a filter, over all sessions."""
        own = {"folder": participant, "sub": participant.removeprefix("sub-"), "datatype": datatype}
        conditions = [(key, frozenset([label])) for key, label in own.items()]
        paths = self._matching(participant, [*conditions, *query.conditions])
        if not paths:
            list(super().files_of(participant, datatype))  # pybids hides unreadable folders
        return [layout.parse_in_session(self.root / path) for path in sorted(paths)]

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
            for key in layout.RUN_ENTITIES
        ]
        paths = self._matching(f"sub-{entities['sub']}", same_or_absent)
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

    def _matching(self, participant: str, conditions: Iterable[Condition]) -> set[str]:
        """The paths, from the root, that meet every condition in this person's index."""
        with _one_at_a_time:
            if participant not in self._layouts:
                others = [name for name in self._people if name > participant]
                people = [participant, *others[: PEOPLE_PER_INDEX - 1]]
                self._layouts |= dict.fromkeys(people, _build_layout(self.root, people))
            index = self._layouts[participant]
            return set.intersection(*(self._meeting(index, one) for one in conditions))

    def _meeting(self, index: Any, condition: Condition) -> set[str]:
        """Conditions are asked singly, because most of them recur for every run."""
        from bids.layout import Query as Labels

        if (index, condition) not in self._answers:
            key, labels = condition
            wanted = [Labels.REQUIRED if label == "*" else label for label in labels]
            paths = index.get(return_type="filename", **{key: wanted})
            self._answers[index, condition] = {path[len(index.root) + 1 :] for path in paths}
        return self._answers[index, condition]


def _build_layout(root: Path, people: Iterable[str]) -> Any:
    from bids import BIDSLayout, BIDSLayoutIndexer  # slow to import

    folders = rf"/({'|'.join(map(re.escape, people))})(/ses-[^/]+)?(/({DATATYPES}))?"
    all_else = re.compile(rf"^(?!({folders})?(/[^/]+\.[^/]+)?$)")
    indexer = BIDSLayoutIndexer(ignore=[all_else], index_metadata=False, config_filename=".none")
    patterns = _entity_patterns(root.resolve())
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


def _entity_patterns(root: Path) -> Mapping[str, str]:
    """pybids' own patterns also match the folders above the dataset, as res- in /scores-2/."""
    inside = f"^{re.escape(str(root))}"
    patterns = {}
    for key in FILTERED_ENTITIES:
        padding = r"(?:0+(?=\d+[_.]))?" if key in layout.INDEX_ENTITIES else ""
        patterns[key] = rf"[/_]{key}-{padding}([^_./]+)[^/]*$"
    return patterns | {
        "ses": rf"{inside}.*[/_]ses-([^_./]+)",
        "folder": rf"{inside}/(sub-[^/]+)/",
        "datatype": rf"{inside}/.*/({DATATYPES})/",
    }
