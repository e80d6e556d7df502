"""Views: named sets of tools that change while the server runs."""
