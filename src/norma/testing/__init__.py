"""For testing agents without a provider."""
