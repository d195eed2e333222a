"""Measures tensorstash beside its peers. `tools/bench` installs what this needs and runs it."""
