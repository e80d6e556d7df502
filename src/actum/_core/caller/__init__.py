"""Who calls: identities, tenants and scopes."""
