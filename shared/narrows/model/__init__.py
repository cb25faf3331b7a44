"""What services and users agree on: names, schemas, messages and errors. No I/O."""
