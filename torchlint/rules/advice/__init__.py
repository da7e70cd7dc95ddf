"""TL9xx: opt-in advice on speed, precision, repeatability and hardening."""
