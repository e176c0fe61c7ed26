"""A factorisation machine (Rendle 2010) over the user, their recent items, the item, and the features of both.

    score = sum of w[i] x[i] + sum over pairs i < j of <v[i], v[j]> x[i] x[j]

It is computed in the O(kn) form, and trained on triples as in BPR (Rendle et al. 2009).
"""

from __future__ import annotations

import numpy as np

from freshrecall.models.channels.factorisation.bags import FIELDS
from freshrecall.models.channels.factorisation.machine import LINEAR, FactorisationMachine, Interactions
from freshrecall.models.nn.embeddings import WIDTH


class FM(FactorisationMachine):
    @staticmethod
    def interactions() -> Interactions:
        """Every field uses every latent dimension, and each dimension meets itself."""
        latent = (np.arange(WIDTH) < LINEAR).astype(np.float32)
        return Interactions(np.tile(latent, (FIELDS, 1)), shared=latent, own=latent, partner=np.arange(WIDTH))
