"""The one training loop, and the network and objective that it works on."""
