"""Programs as equations: `outline` picks what gets a line, and `writer` spells it in a `notation`."""
