"""Running graphs and environments. Only this package imports a backend's library."""
