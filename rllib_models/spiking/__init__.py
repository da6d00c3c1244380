"""The spiking networks, and the interface and layers that they share with the other actor networks."""
