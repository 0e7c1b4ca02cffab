"""Each backend plans its loops, renders them through its templates, and loads the result."""
