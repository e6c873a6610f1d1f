"""The metrics of a run so far. Checkpoints include them, so that curves span every attempt."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

PADDING = -1
"""The label of a row that only fills up a batch, and counts in no metric."""


@dataclass(frozen=True)
class Metrics:
    """Means over `examples` examples, after `step` steps. `extra` has a job's own metrics."""

    step: int
    loss: float
    accuracy: float
    examples: int
    extra: dict[str, float] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, float]:
        return {"loss": self.loss, "accuracy": self.accuracy, **self.extra}

    @classmethod
    def mean(cls, scores: Sequence["Metrics"]) -> "Metrics":
        examples = sum(score.examples for score in scores)
        means = {
            name: sum(score.values[name] * score.examples for score in scores) / examples
            for name in scores[0].values
        }
        return cls(scores[-1].step, means.pop("loss"), means.pop("accuracy"), examples, means)


@dataclass
class History:
    training: list[Metrics] = field(default_factory=list)
    held_out: list[Metrics] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "History":
        document = json.loads(text)
        return cls(
            training=[Metrics(**score) for score in document["training"]],
            held_out=[Metrics(**score) for score in document["held_out"]],
            resumed_at=document["resumed_at"],
        )
