"""The gateway's file, clients' files, and how an entry becomes a launch."""
