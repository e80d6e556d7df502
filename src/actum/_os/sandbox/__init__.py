"""Running a program under bubblewrap, so that it reaches only what a `Sandbox` grants."""
