"""A factorisation machine (Rendle 2010) over the user, their recent items, the item, and the features of both.

    score = sum of w[i] x[i] + sum over pairs i < j of <v[i], v[j]> x[i] x[j]

It is computed in the O(kn) form, and trained on triples as in BPR (Rendle et al. 2009).
"""

from __future__ import annotations

import numpy as np

from freshrecall.models.channels.base import Wiring
from freshrecall.models.channels.factorisation.bags import ITEM_FEATURE
from freshrecall.models.channels.factorisation.machine import LINEAR, FactorisationChannel, Layout
from freshrecall.models.nn.embeddings import WIDTH


class FM(FactorisationChannel):
    name = "fm"

    def __init__(self, wiring: Wiring) -> None:
        latent = (np.arange(WIDTH) < LINEAR).astype(np.float32)
        layout = Layout(np.tile(latent, (ITEM_FEATURE + 1, 1)), latent, latent, np.arange(WIDTH))
        super().__init__(wiring, layout)
