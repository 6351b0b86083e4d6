"""Feed-forward networks, which a deep belief network starts off, and back-propagation."""

from ebm.networks.network import Network
from ebm.networks.passes import Layer
from ebm.networks.tuning import fine_tune

__all__ = ["Layer", "Network", "fine_tune"]
