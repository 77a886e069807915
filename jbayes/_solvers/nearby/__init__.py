"""A process that is held at many rows, through their neighbours."""
