"""What a run has measured so far. It travels in checkpoints, so curves span every attempt."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Score:
    """Means over `examples` examples, after `step` steps. `extra` has a job's own measures."""

    step: int
    loss: float
    accuracy: float
    examples: int
    extra: dict[str, float] = field(default_factory=dict)

    @property
    def measures(self) -> dict[str, float]:
        return {"loss": self.loss, "accuracy": self.accuracy, **self.extra}

    @classmethod
    def mean(cls, scores: Sequence["Score"]) -> "Score":
        examples = sum(score.examples for score in scores)
        means = {
            name: sum(score.measures[name] * score.examples for score in scores) / examples
            for name in scores[0].measures
        }
        return cls(scores[-1].step, means.pop("loss"), means.pop("accuracy"), examples, means)


@dataclass
class History:
    training: list[Score] = field(default_factory=list)
    held_out: list[Score] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "History":
        document = json.loads(text)
        return cls(
            training=[Score(**score) for score in document["training"]],
            held_out=[Score(**score) for score in document["held_out"]],
            resumed_at=document["resumed_at"],
        )
