"""An interval of a placement on the packet engine, through its failures and migrations."""
