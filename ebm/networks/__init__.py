"""Feed-forward networks, which a deep belief network starts off, and back-propagation."""

from ebm.networks.network import Layer, Network
from ebm.networks.tuning import fine_tune

__all__ = ["Layer", "Network", "fine_tune"]
