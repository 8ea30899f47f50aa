"""One file a family. Each defines `FAMILY`."""
