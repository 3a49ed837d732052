"""One codec for each wire format. They turn values into bytes and back, and do no I/O."""
