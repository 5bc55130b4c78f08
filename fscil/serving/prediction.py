"""What a prediction says."""

from fscil.records import Record


class Candidate(Record):
    label: str
    confidence: float


class Prediction(Record):
    """`label` is always the best known class; `unknown` says that the image probably belongs to none."""

    path: str
    label: str
    confidence: float
    unknown: bool
    version: int
    top: list[Candidate]
