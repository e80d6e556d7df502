"""The approval console's web pages."""
