"""From a program's S-ops to transformer weights. `driver` runs the passes in order."""
