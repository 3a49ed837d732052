"""Values with no I/O: messages, events, failures, money and schemas."""
