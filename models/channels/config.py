"""What a channel's settings are made of. They are set under `[model.NAME]`, and none may change an array's shape."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, structs

from freshrecall.models.records import MAX_K
from freshrecall.state.tables.arrays import Array, record

Proposals = Annotated[
    int,
    Meta(ge=1, le=MAX_K, description="Its first share of the pool, against the others. The shares are then learned"),
]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Power = Annotated[float, Meta(ge=0, le=4)]
Rate = Annotated[float, Meta(gt=0, le=10)]
Weight = Annotated[float, Meta(ge=0, le=1000)]

LearningRate = Annotated[Rate, Meta(description="AdaGrad's step for the embeddings of ids")]
FeatureLearningRate = Annotated[Rate, Meta(description="AdaGrad's step for the embeddings of features")]
NetworkLearningRate = Annotated[float, Meta(gt=0, le=1, description="Adam's step for the network")]
InitialNorm = Annotated[Rate, Meta(description="The length of a new, random embedding")]
WeightDecay = Annotated[Weight, Meta(description="L2 regularisation of the embeddings")]
OtherSessionWeight = Annotated[Fraction, Meta(description="The weight of an item from over an hour earlier")]


class ChannelConfig(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The settings of a channel that proposes nothing, and only describes what the others propose."""

    def as_record(self) -> Array:
        """An array of one record, from which a kernel reads the settings that are numbers."""
        numbers = [field for field in structs.fields(self) if isinstance(field.default, int | float)]
        dtype = record(**{field.name: type(field.default) for field in numbers})
        return np.array([tuple(getattr(self, field.name) for field in numbers)], dtype)


class ProposerConfig(ChannelConfig, frozen=True, kw_only=True):
    """The settings of a channel that proposes candidates."""

    proposals: Proposals = 24
