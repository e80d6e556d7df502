"""Where the reports of running processes are kept."""
