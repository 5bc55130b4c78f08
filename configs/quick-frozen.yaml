# The backbone of `quick` with no training at all.
extends: quick
method:
  name: ridge
