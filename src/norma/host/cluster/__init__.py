"""A host's jobs on many machines: kept in PostgreSQL, and scheduled by Temporal."""
