"""What holds for any Triton repository or server, whoever wrote its models."""
