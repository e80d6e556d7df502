# Checks that a tools-only server can't pass. The suite fails if one of them starts to pass.
server:
  # Needs a tool that requires the client's sampling capability. Actum never asks a client for anything.
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  # The HTTP status of that same refusal of a client without sampling.
  - server-stateless:sep-2575-missing-capability-http-400
  # Needs prompts.
  - caching:sep-2549-prompts-list-caching-hints
  # Needs resources.
  - caching:sep-2549-resources-list-caching-hints
  # Needs resource templates.
  - caching:sep-2549-resources-templates-list-caching-hints
