"""The metering proxy: another program's asks, under the same ledger and journal as our own."""
