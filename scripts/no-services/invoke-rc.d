#!/bin/sh
# While scripts/deps installs, a package's script finds this first in its PATH, and so starts nothing.
exit 0
