"""Moving several managed services, in several processes, to the code that a file names."""
