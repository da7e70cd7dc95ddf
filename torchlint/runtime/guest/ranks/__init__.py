"""Jobs of several processes: starting them, and recording what torchlint needs to judge them together."""
