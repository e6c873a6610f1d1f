"""What every request passes on its way to an API: routing, schemas, access and faults."""
