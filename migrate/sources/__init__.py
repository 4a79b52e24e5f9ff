"""What is migrated. Each kind of source gives a SourceModel."""
