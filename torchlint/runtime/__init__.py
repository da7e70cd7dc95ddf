"""`run` and `verify`: the only part of torchlint that runs the user's code, always in a child process."""
