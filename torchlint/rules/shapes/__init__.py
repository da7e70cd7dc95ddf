"""TL65x and TL66x: shapes."""
