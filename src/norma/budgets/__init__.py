"""Limits, prices and the ledger that keeps them."""
