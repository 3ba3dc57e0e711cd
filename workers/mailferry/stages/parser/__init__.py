"""The parser: turns stored originals into records. It needs no mailbox credentials."""
