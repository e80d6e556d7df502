"""Actions, and the one path that every call takes. It knows no protocol. `actum` and `actum.core` export from it."""
