"""JSON Schema: walking and reshaping it."""
