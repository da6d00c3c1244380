"""What every part uses: settings, random streams, units, compilation, plugins and intervals."""
