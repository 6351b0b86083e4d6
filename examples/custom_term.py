"""A term of your own: couplings that fall off with distance, and share two learnable parameters."""

import numpy as np

import ebm
from ebm.testing import check_term


class PowerLaw(ebm.Term):
    """``w_ij = strength / |i - j| ** exponent`` between all the units of a group."""

    def __init__(self, group, strength, exponent):
        super().__init__([strength, exponent])
        i, j = np.triu_indices(len(group), 1)
        self.first, self.second, self.distance = group.columns[i], group.columns[j], j - i

    def parts(self):
        strength, exponent = self.parameters
        return [ebm.Edges(self.first, self.second, strength / self.distance**exponent)]


def chain(strength, exponent):
    model = ebm.Model()
    spins = model.add_units("s", 10, ebm.Spin())
    spins.bias.frozen = True
    return model, model.add_term(PowerLaw(spins, strength, exponent))


truth, term = chain(0.5, 2.0)
check_term(truth, term)

model, term = chain(0.1, 1.0)
data = ebm.sample(truth, 5000, seed=0).states
ebm.fit(model, data, sampler=ebm.Exact(), epochs=150, batch_size=len(data), learning_rate=0.1, seed=0)
print("strength and exponent, 0.5 and 2 in truth:", term.parameters.round(2))
