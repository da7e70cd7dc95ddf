"""What calls into libraries do. It models them, and leaves it to `torchlint.detectors` to spot faults."""
