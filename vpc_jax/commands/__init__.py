"""The top function of each command. Only these see a whole config."""
