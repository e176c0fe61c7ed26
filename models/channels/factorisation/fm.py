"""A factorisation machine (Rendle 2010) over the user, their items, the context, the item, and the features of both.

    score = sum of w[i] x[i] + sum over pairs i < j of <v[i], v[j]> x[i] x[j]

It is computed in the O(kn) form. Its loss is a softmax over the click and 47 shared negatives, which with one negative
would be that of BPR (Rendle et al. 2009).
"""

from __future__ import annotations

from freshrecall.models.channels.config import FeatureLearningRate
from freshrecall.models.channels.factorisation.bags import ContextWeight, FeatureWeight
from freshrecall.models.channels.factorisation.machine import FactorisationMachine, MachineConfig


class FMConfig(MachineConfig, frozen=True, kw_only=True):
    feature_learning_rate: FeatureLearningRate = 0.05
    feature_weight: FeatureWeight = 0.5
    context_weight: ContextWeight = 1.0


class FM(FactorisationMachine):
    config: FMConfig
