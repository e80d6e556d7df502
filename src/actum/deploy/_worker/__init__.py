"""Running a service's code in a child process."""
