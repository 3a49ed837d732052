"""Models: wire formats, the transport and the scripted model."""
