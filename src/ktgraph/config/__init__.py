"""Options, the settings that they resolve to, and users' own parts."""
