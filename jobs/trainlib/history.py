"""What a run has measured so far. It travels in checkpoints, so curves span every attempt."""

import json
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Score:
    """Means over `examples` examples, after `step` steps."""

    step: int
    loss: float
    accuracy: float
    examples: int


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
