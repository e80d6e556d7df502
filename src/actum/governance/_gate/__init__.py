"""Following approvals in a serving process, to admit or refuse its calls."""
