"""What Actum needs of the operating system: files, processes, signals, terminals and tasks."""
