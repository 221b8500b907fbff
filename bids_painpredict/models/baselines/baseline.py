"""What every baseline offers."""

from dataclasses import dataclass
from typing import ClassVar

from bids_painpredict.models.learner import Learner


@dataclass(frozen=True, eq=False, kw_only=True)
class Baseline(Learner):
    """One that lacks its inputs is n/a, and its `fault` is the reason."""

    role = "baseline"
    names: ClassVar[tuple[str, str]]  # its `features` and `machine` in the tables
    title: ClassVar[str]  # its one name for people
    description: ClassVar[str]  # what it predicts from; it may name options in braces
    # What a brain model must do about it to be worth having, if the verdict asks that.
    feat: ClassVar[str] = ""
    # What it knows. A gain is measured against the best baseline that knows the same.
    knows: ClassVar[str | None] = None
    brief: ClassVar[bool] = True  # whether the terminal's short table has it
    varies: ClassVar[bool] = True  # False if it predicts one value, which no null can test

    @property
    def label(self) -> tuple[str, str]:
        return self.names

    def was_asked_for(self) -> bool:
        """Whether an option asks for it. The others come with every analysis."""
        return False
