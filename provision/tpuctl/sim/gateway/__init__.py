"""The path of every request to its API: routing, schema checks, access checks and faults."""
