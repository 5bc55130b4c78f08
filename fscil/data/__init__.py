"""From users' files to labelled tables, and from those to pixels."""
